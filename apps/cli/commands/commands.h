#pragma once

#include "cli/flags/command_line.h"
#include "cli/flags/worker_flags.h"
#include "cli/output/table.h"

namespace keel::cli {

struct Command {
  Usage usage;
  Status (*run)(CommandLine& line);
};

extern const Command kRun;
extern const Command kChat;
extern const Command kServe;
extern const Command kEmbed;
extern const Command kPull;
extern const Command kList;
extern const Command kRemove;
extern const Command kLogits;
extern const Command kTokenize;
extern const Command kBench;
extern const Command kPerplexity;
extern const Command kImatrix;
extern const Command kInspect;
extern const Command kConvert;
extern const Command kDevices;
extern const Command kCheck;
extern const Command kPlan;
extern const Command kWorker;
extern const Command kCompletion;

Status print_devices(Format format, const WorkerFlags& workers);
Status print_version();
/// Finds the folder of modules and plug-ins from where the program is, installed or not.
void locate_libraries();

}  // namespace keel::cli
