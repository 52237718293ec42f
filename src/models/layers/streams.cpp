#include "models/layers/streams.h"

#include "models/layers/norms.h"

namespace keel::models {
namespace {

float share_of_one(const ModelBuilder& b) { return 1 / static_cast<float>(b.spec().streams.count); }

/// The normed streams of each token, side by side.
Value norm_streams(ModelBuilder& b, Value streams, const std::string& name) {
  const Shape shape = b.shape(streams);
  return b.graph().reshape(grouped_rms_norm(b, streams, name + "_norm"), {shape[0], shape[1] * shape[2]});
}

Value gated_mean(ModelBuilder& b, Value normed, Value low_rank, const std::string& name) {
  GraphBuilder& graph = b.graph();
  const Shape shape = b.shape(normed);
  const std::int64_t count = b.spec().streams.count;
  const float share = share_of_one(b);
  const Value gates =
      b.multiply(graph.activate(graph.scale(low_rank, share), Activation::kSilu), name + "_up", shape[1]);
  const Value gated = graph.mul(graph.unary(gates, Unary::kSigmoid), normed);
  const Value shares = b.input_by_position(
      "stream_shares", count, [=](std::int32_t /*position*/, std::int32_t /*slot*/) { return share; });
  return b.named(graph.weighted_sum(graph.reshape(gated, {shape[0], count, b.spec().hidden_size}), shares),
                 name);
}

}  // namespace

Value repeat_in_streams(ModelBuilder& b, Value x) {
  const Value zeros = b.input_by_position("stream_zeros", b.spec().streams.count,
                                          [](std::int32_t /*position*/, std::int32_t /*slot*/) { return 0; });
  return b.graph().gather_within(b.graph().reshape(x, {b.shape(x)[0], 1, b.spec().hidden_size}), zeros);
}

StreamInput read_streams(ModelBuilder& b, Value streams, const std::string& name) {
  GraphBuilder& graph = b.graph();
  const auto [count, rank] = b.spec().streams;
  const Value normed = norm_streams(b, streams, name);
  Value low_rank;
  Value weights;
  if (b.has(name + "_down_inject.weight")) {
    const Value both = b.multiply(normed, name + "_down_inject", rank + count);
    low_rank = graph.slice(both, 1, 0, rank);
    weights = graph.slice(both, 1, rank, count);
  } else {
    low_rank = b.multiply(normed, name + "_down", rank);
    weights = b.multiply(normed, name + "_inject", count);
  }
  weights = graph.scale(graph.unary(graph.scale(weights, share_of_one(b)), Unary::kSigmoid), 2);
  weights = graph.reshape(weights, {b.shape(streams)[0], count, 1});
  return {gated_mean(b, normed, low_rank, name), weights};
}

Value read_last_streams(ModelBuilder& b, Value streams, const std::string& name) {
  const Value normed = norm_streams(b, streams, name);
  return gated_mean(b, normed, b.multiply(normed, name + "_down", b.spec().streams.rank), name);
}

Value write_streams(ModelBuilder& b, Value streams, const StreamInput& input, Value branch) {
  streams = b.wanted(streams);
  const Value weights = b.wanted(input.write_weights, "write_weights_wanted");
  return b.graph().add(b.graph().mul(repeat_in_streams(b, branch), weights), streams);
}

}  // namespace keel::models
