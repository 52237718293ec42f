#pragma once

#include <string>

#include "cli/flags/model_flags.h"
#include "cli/output/table.h"
#include "cli/prompt.h"
#include "keel/device/device.h"

namespace keel::cli {

/// `keel check -m`: runs a model on a device beside `reference`.
class ModelCheck {
 public:
  void declare(CommandLine& line);
  bool given() const { return !source_.name.empty(); }
  Status run(const std::string& device_name, const Device& device, Format format) const;

 private:
  ModelSource source_;
  Prompt prompt_;
  std::string dump_folder_;
};

}  // namespace keel::cli
