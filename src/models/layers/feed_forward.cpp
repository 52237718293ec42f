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

/// Its gate, one sigmoid for each token, comes before the last product. A tensor split can then sum that
/// product together with the routed experts.
Value shared_expert(ModelBuilder& b, const ExpertsSpec& spec, Value x, const Gate& combine) {
  GraphBuilder& graph = b.graph();
  const std::int64_t hidden_size = b.spec().hidden_size;
  Value weight;
  if (spec.has_shared_gate) {
    const Value row = b.weight("ffn_gate_inp_shexp.weight", {1, hidden_size}, true);
    weight = graph.unary(b.named(graph.matmul(x, row), "ffn_gate_inp_shexp"), Unary::kSigmoid);
  }
  const Value hidden = gate_and_up(b, {spec.shared_size}, x, combine, "_shexp");
  return b.linear(weight ? graph.mul(hidden, weight) : hidden, "ffn_down_shexp", hidden_size);
}

}  // namespace

Value plain_ffn(ModelBuilder& b, const DenseSpec& spec, Value x, const std::function<Value(Value)>& activate,
                const std::string& suffix) {
  const Value hidden = b.named(activate(b.linear(x, "ffn_up" + suffix, spec.size)), "ffn_act" + suffix);
  return b.linear(hidden, "ffn_down" + suffix, b.spec().hidden_size);
}

Gate gated_by(Activation activation) {
  return [=](GraphBuilder& graph, Value gate, Value up) { return graph.gated(gate, up, activation); };
}

Value dense_ffn(ModelBuilder& b, const DenseSpec& spec, Value x, const Gate& combine) {
  return b.linear(gate_and_up(b, spec, x, combine), "ffn_down", b.spec().hidden_size);
}

Value multiply_by_experts(ModelBuilder& b, const ExpertsSpec& spec, const Routing& routing, Value rows,
                          const std::string& name, std::int64_t width) {
  return b.multiply_by_experts(rows, routing.experts, name, spec.count, width);
}

Value routed_experts(ModelBuilder& b, const ExpertsSpec& spec, const Routing& routing, Value x,
                     const Gate& combine) {
  GraphBuilder& graph = b.graph();
  const std::int64_t hidden_size = b.spec().hidden_size;
  const auto multiply = [&](Value rows, const std::string& name, std::int64_t width) {
    return multiply_by_experts(b, spec, routing, rows, name, width);
  };
  const auto biases = [&](const std::string& name, std::int64_t width) {
    return graph.gather_within(b.weight(name + ".bias", {1, spec.count, width}), routing.experts);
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
  const Value mixed = b.named(graph.weighted_sum(results, routing.weights), "ffn_mixed");
  if (!b.spec().requires_biases) return mixed;
  // The biases have a sum of their own, so that a tensor split can mix before it exchanges.
  return graph.add(mixed, graph.weighted_sum(biases("ffn_down_exps", hidden_size), routing.weights));
}

Value experts_ffn(ModelBuilder& b, const ExpertsSpec& spec, Value x, const Gate& combine) {
  const Value routed = routed_experts(b, spec, route(b, spec, x), x, combine);
  return spec.shared_size == 0 ? routed : b.graph().add(routed, shared_expert(b, spec, x, combine));
}

Value gated_ffn(ModelBuilder& b, const LayerSpec& layer, Value x, Activation activation) {
  if (const auto* experts = layer.find<ExpertsSpec>())
    return experts_ffn(b, *experts, x, gated_by(activation));
  return dense_ffn(b, *layer.find<DenseSpec>(), x, gated_by(activation));
}

}  // namespace keel::models
