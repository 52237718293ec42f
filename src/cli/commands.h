#pragma once

#include "cli/command_line.h"
#include "cli/table.h"

namespace keel::cli {

struct Command {
  Usage usage;
  Status (*run)(CommandLine& line);
};

extern const Command kRun;
extern const Command kLogits;
extern const Command kTokenize;
extern const Command kBench;
extern const Command kPerplexity;
extern const Command kInspect;
extern const Command kConvert;
extern const Command kDevices;
extern const Command kCheck;
extern const Command kPlan;

Status print_devices(Format format);
Status print_version();

}  // namespace keel::cli
