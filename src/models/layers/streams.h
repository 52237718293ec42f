#pragma once

#include <string>

#include "models/builder.h"

// Hyper-connections: several residual streams [tokens, streams, hidden size] in place of one.

namespace keel::models {

/// Copies x [tokens, hidden size] to every stream.
Value repeat_in_streams(ModelBuilder& b, Value x);

/// What a branch takes from the streams, and how it will add to them.
struct StreamInput {
  Value x;              ///< [tokens, hidden size], and normed.
  Value write_weights;  ///< [tokens, streams, 1]
};
/// The mean of the normed streams, each through a sigmoid gate of low rank. The tensors' names start with
/// `name`.
StreamInput read_streams(ModelBuilder& b, Value streams, const std::string& name);
/// The same for the output, which adds nothing.
Value read_last_streams(ModelBuilder& b, Value streams, const std::string& name);
/// Adds a branch's result to each stream, times that stream's weight.
Value write_streams(ModelBuilder& b, Value streams, const StreamInput& input, Value branch);

}  // namespace keel::models
