#include "models/layers/feed_forward.h"

namespace keel::models {
namespace {

/// What the down projection takes. The tensors' names end in `suffix`.
Value gate_and_up(ModelBuilder& b, const DenseSpec& spec, Value x, const Gate& combine,
                  const std::string& suffix = "") {
  Value gate;
  Value up;
  if (spec.has_fused_gate) {
    const Value both = b.linear(x, "ffn_up" + suffix, 2 * spec.size);
    gate = b.graph().slice(both, 1, 0, spec.size);
    up = b.graph().slice(both, 1, spec.size, spec.size);
  } else {
    gate = b.multiply(x, "ffn_gate" + suffix, spec.size);
    up = b.multiply(x, "ffn_up" + suffix, spec.size);
    gate = b.add_bias(gate, "ffn_gate" + suffix);
    up = b.add_bias(up, "ffn_up" + suffix);
  }
  return b.named(combine(b.graph(), gate, up), "ffn_act" + suffix);
}

/// Each token's experts, and their routing weights.
std::pair<Value, Value> route(ModelBuilder& b, const ExpertsSpec& spec, Value x) {
  GraphBuilder& graph = b.graph();
  const std::int64_t tokens = b.shape(x)[0];
  Value scores = b.linear(x, "ffn_gate_inp", spec.count);
  const Value chosen = b.named(graph.top_k(scores, spec.used), "experts");
  if (!spec.normalize_routing_weights) scores = graph.softmax(scores);
  Value routing_weights = graph.gather_within(graph.reshape(scores, {tokens, spec.count, 1}), chosen);
  routing_weights = graph.reshape(routing_weights, {tokens, spec.used});
  return {chosen, spec.normalize_routing_weights ? b.named(graph.softmax(routing_weights), "expert_shares")
                                                 : routing_weights};
}

Value routed_experts(ModelBuilder& b, const ExpertsSpec& spec, Value x, const Gate& combine) {
  GraphBuilder& graph = b.graph();
  const std::int64_t hidden_size = b.spec().hidden_size;
  const auto [chosen, routing_weights] = route(b, spec, x);
  const auto multiply = [&, experts = chosen](Value rows, const std::string& name, std::int64_t width) {
    const Value matrices = b.weight(name + ".weight", {spec.count, width, b.shape(rows).row_size()});
    return b.named(graph.expert_matmul(rows, matrices, experts), name);
  };
  const auto biases = [&, experts = chosen](const std::string& name, std::int64_t width) {
    return graph.gather_within(b.weight(name + ".bias", {1, spec.count, width}), experts);
  };

  const Value rows = graph.reshape(x, {b.shape(x)[0], 1, hidden_size});
  Value gate;
  Value up;
  if (b.has("ffn_gate_up_exps.weight")) {
    const Value both = multiply(rows, "ffn_gate_up_exps", 2 * spec.size);
    gate = graph.slice(both, 2, 0, spec.size);
    up = graph.slice(both, 2, spec.size, spec.size);
  } else {
    gate = multiply(rows, "ffn_gate_exps", spec.size);
    up = multiply(rows, "ffn_up_exps", spec.size);
  }
  if (b.spec().requires_biases) {
    gate = graph.add(gate, biases("ffn_gate_exps", spec.size));
    up = graph.add(up, biases("ffn_up_exps", spec.size));
  }
  const Value results = multiply(b.named(combine(graph, gate, up), "ffn_act"), "ffn_down_exps", hidden_size);
  const Value mixed = b.named(graph.weighted_sum(results, routing_weights), "ffn_mixed");
  if (!b.spec().requires_biases) return mixed;
  // The biases have a sum of their own, so that a tensor split can mix before it exchanges.
  return graph.add(mixed, graph.weighted_sum(biases("ffn_down_exps", hidden_size), routing_weights));
}

/// A sigmoid of one number for each token weighs its result.
Value shared_expert(ModelBuilder& b, std::int64_t size, Value x, const Gate& combine) {
  GraphBuilder& graph = b.graph();
  const std::int64_t hidden_size = b.spec().hidden_size;
  const Value result = b.linear(gate_and_up(b, {size}, x, combine, "_shexp"), "ffn_down_shexp", hidden_size);
  // A tensor split does not divide a view, so this costs no exchange.
  const Value row = graph.reshape(b.weight("ffn_gate_inp_shexp.weight", {hidden_size}), {1, hidden_size});
  return graph.mul(result, graph.unary(b.named(graph.matmul(x, row), "ffn_gate_inp_shexp"), Unary::kSigmoid));
}

}  // namespace

Value plain_ffn(ModelBuilder& b, const DenseSpec& spec, Value x, Activation activation) {
  const Value hidden = b.named(b.graph().activate(b.linear(x, "ffn_up", spec.size), activation), "ffn_act");
  return b.linear(hidden, "ffn_down", b.spec().hidden_size);
}

Value experts_ffn(ModelBuilder& b, const ExpertsSpec& spec, Value x, const Gate& combine) {
  const Value routed = routed_experts(b, spec, x, combine);
  return spec.shared_size == 0 ? routed
                               : b.graph().add(routed, shared_expert(b, spec.shared_size, x, combine));
}

Value gated_ffn(ModelBuilder& b, const LayerSpec& layer, Value x, Activation activation) {
  const Gate combine = [=](GraphBuilder& graph, Value gate, Value up) {
    return graph.gated(gate, up, activation);
  };
  if (const auto* experts = layer.find<ExpertsSpec>()) return experts_ffn(b, *experts, x, combine);
  return b.linear(gate_and_up(b, *layer.find<DenseSpec>(), x, combine), "ffn_down", b.spec().hidden_size);
}

}  // namespace keel::models
