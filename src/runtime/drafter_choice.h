#pragma once

#include <string_view>

#include "keel/engine/speculation.h"
#include "runtime/model_state.h"

// Which drafters a generator uses. That decides how large its passes and its pools are, so it is settled
// before they are planned.

namespace keel::engine {

struct DrafterChoice {
  bool is_automatic = false;
  bool ngram = false;
  bool grammar = false;
  bool mtp = false;
  bool draft_model = false;
  std::string_view unimplemented;  ///< A drafter of llama.cpp's that was named, and that Keel lacks.

  /// Reads `SpeculationOptions::types`.
  static Result<DrafterChoice> parse(std::string_view types);
  bool any() const { return ngram || grammar || mtp || draft_model; }
  /// Whether a draft model or a head's file is used, if there is one.
  bool takes_file() const { return draft_model || (unimplemented.empty() && (any() || is_automatic)); }
  std::string to_string() const;
};

/// Replaces "auto" by the drafters that suit the model and its devices, and leaves out those that cannot
/// work. Every rank of a job must call it.
Result<SpeculationOptions> settle_speculation(const ModelState& model, SpeculationOptions options);

}  // namespace keel::engine
