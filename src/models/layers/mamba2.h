#pragma once

#include "models/architecture.h"
#include "models/builder.h"

namespace keel::models {

/// Reads the `ssm.*` keys.
Mamba2Spec read_mamba2(Settings& keys);

/// Projections, a causal convolution, the selective scan and a gated norm. Takes the normed input, and
/// returns [tokens, groups, size].
Value mamba2(ModelBuilder& b, const Mamba2Spec& spec, Value x);

/// Writes what `read_mamba2` reads. The two keys of the config turn on the biases of the convolution and of
/// the projections.
void import_mamba2(Settings& config, const Mamba2Spec& spec, std::string_view conv_bias_key,
                   std::string_view bias_key, ImportedConfig& out);
/// Gives a folder's tensors the shapes that they have in GGUF, and turns `A_log` into A.
Status rearrange_mamba2(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors);

}  // namespace keel::models
