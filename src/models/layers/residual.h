#pragma once

#include <string_view>

#include "models/builder.h"

// The residual stream x: how it starts, how each branch adds to it, and how it becomes logits. Where a
// function takes a `norm`, that names an RMS norm for the branch's result, and may be empty.

namespace keel::models {

struct Embedding {
  Value x;
  Value table;
};
Embedding embed_tokens(ModelBuilder& b);
Value add_learned_positions(ModelBuilder& b, Value x);

/// Projects a mixer's heads [tokens, heads, size] with the named matrix. In the last layer, only the rows
/// whose outputs are wanted go on.
Value project_heads(ModelBuilder& b, Value heads, const std::string& matrix);
/// Does that, and adds the result to x.
Value add_mixer(ModelBuilder& b, Value x, Value heads, const std::string& matrix, std::string_view norm = {});
Value add_ffn(ModelBuilder& b, Value x, Value branch, std::string_view norm = {});

/// Through `output`, or through the embedding's table if the file has none. Packed texts end in their hidden
/// states.
Value logits(ModelBuilder& b, Value normed, Value table);

}  // namespace keel::models
