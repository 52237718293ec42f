#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "formats/safetensors/packed_integers.h"
#include "formats/safetensors/small_floats.h"

namespace keel::models {

/// What a `quantization_config` says that the tensors' names and shapes do not.
struct HfQuantization {
  std::optional<formats::PackedMatrix> integers;  ///< Without tensors.
  formats::ScaledBlock fp8_block;
};

/// Reads a `quantization_config`, and refuses by name a method or a setting that Keel lacks.
Status read_hf_quantization(const Json& config, HfQuantization& out);

/// The factor of each NVFP4 matrix, by the label of its tensor.
using MatrixFactors = std::map<std::string, float>;

/// Replaces the parts of each quantized weight by one tensor. It drops the scales for rounding activations
/// and the KV cache, which Keel keeps more precisely.
Result<MatrixFactors> join_quantized(std::vector<formats::TensorInfo>& saved, const HfQuantization& settings);

/// Once the tensors have GGUF's names, adds a tensor `NAME.scale` for each matrix with a factor.
Status add_matrix_scales(std::vector<formats::TensorInfo>& tensors, const MatrixFactors& factors);

}  // namespace keel::models
