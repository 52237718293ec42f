#pragma once

#include "cli/flags/model_flags.h"

namespace keel::cli {

/// The options of speculative decoding.
class SpeculationFlags {
 public:
  void declare(CommandLine& line);
  /// Sets `speculation`. The leader of a job downloads a draft model that is missing.
  Result<ContextOptions> added_to(ContextOptions options) const;
  bool names_drafters() const { return has_types_ || !draft_model_.name.empty(); }

 private:
  SpeculationOptions options_;
  bool has_types_ = false;
  ModelSource draft_model_;
};

}  // namespace keel::cli
