#pragma once

#include <string_view>

#include "formats/model_file.h"
#include "models/spec.h"

// The ways in which published GGUF files depart from today's layout of their tensors.

namespace keel::models {

/// Whether a tensor belongs to a vision or audio tower, or to its projector. Text does not pass through it.
inline bool is_of_other_modality(std::string_view name) {
  return name.starts_with("v.") || name.starts_with("a.") || name.starts_with("mm.");
}

/// Whether decoding passes over a tensor: one of another modality, or of a layer that predicts later tokens.
bool is_skipped(const ModelSpec& model, std::string_view name);

/// Early Mixtral files have a tensor for each expert, such as `blk.0.ffn_up.7.weight`. This stacks them into
/// today's `blk.0.ffn_up_exps.weight`. It returns any other file as it is.
Result<formats::ModelFile> stack_experts(formats::ModelFile file);

}  // namespace keel::models
