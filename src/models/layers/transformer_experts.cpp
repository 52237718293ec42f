#include "models/layers/transformer.h"

namespace keel::models {

std::pair<Value, Value> Transformer::route(Value normed) {
  const Experts& experts = model_.experts;
  const std::int64_t tokens = graph_.type(normed).shape[0];
  Value scores = project(normed, "ffn_gate_inp", experts.count);
  const Value chosen = named(graph_.top_k(scores, experts.used), "experts");
  if (!experts.normalize_routing_weights) scores = graph_.softmax(scores);
  Value routing_weights = graph_.gather_within(graph_.reshape(scores, {tokens, experts.count, 1}), chosen);
  routing_weights = graph_.reshape(routing_weights, {tokens, experts.used});
  return {chosen, experts.normalize_routing_weights ? named(graph_.softmax(routing_weights), "expert_shares")
                                                    : routing_weights};
}

Value Transformer::multiply_experts(Value x, Value experts, const std::string& name, std::int64_t width) {
  const Value matrices =
      weight(name + ".weight", {model_.experts.count, width, graph_.type(x).shape.row_size()});
  return named(graph_.expert_matmul(x, matrices, experts), name);
}

Value Transformer::expert_biases(Value experts, const std::string& name, std::int64_t width) {
  return graph_.gather_within(weight(name + ".bias", {1, model_.experts.count, width}), experts);
}

Value Transformer::add_experts(Value x, Value normed, const Gate& combine) {
  const std::int64_t width = model_.experts.ffn_size;
  const auto [experts, routing_weights] = route(normed);
  const Value rows = graph_.reshape(normed, {graph_.type(normed).shape[0], 1, model_.hidden_size});
  Value gate = multiply_experts(rows, experts, "ffn_gate_exps", width);
  Value up = multiply_experts(rows, experts, "ffn_up_exps", width);
  if (biases_required_) {
    gate = graph_.add(gate, expert_biases(experts, "ffn_gate_exps", width));
    up = graph_.add(up, expert_biases(experts, "ffn_up_exps", width));
  }
  const Value hidden = named(combine(graph_, gate, up), "ffn_act");
  const Value results = multiply_experts(hidden, experts, "ffn_down_exps", model_.hidden_size);
  Value mixed = named(graph_.weighted_sum(results, routing_weights), "ffn_mixed");
  // The biases have a sum of their own, so that a tensor split can mix before it exchanges.
  if (biases_required_)
    mixed = graph_.add(mixed, graph_.weighted_sum(expert_biases(experts, "ffn_down_exps", model_.hidden_size),
                                                  routing_weights));
  return add_branch(x, mixed, ffn_branch_norm_, "ffn_out");
}

}  // namespace keel::models
