#pragma once

#include "models/layers/attention.h"

namespace keel::models {

/// Like `attend`, but each token sees only the blocks of tokens that the layer's indexer chooses for it, and
/// the tokens behind its last whole block. `x` is the normed input.
Value attend_sparsely(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads, Value x);

}  // namespace keel::models
