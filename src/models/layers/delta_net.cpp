#include "models/layers/delta_net.h"

#include <cmath>

#include "models/layers/columns.h"
#include "models/layers/convolution.h"
#include "models/layers/norms.h"

namespace keel::models {
namespace {

constexpr float kL2NormEpsilon = 1e-6F;

struct Projections {
  Value q;
  Value k;
  Value v;
  Value gate;
  Value beta;
  Value alpha;
};

/// Converters have kept the six projections in two, three or four matrices. Qwen3-Next's own two, `ssm_in`
/// and `ssm_ba`, have a run of rows for each key head.
Projections project(ModelBuilder& b, const DeltaNetSpec& spec, Value x) {
  const std::int64_t heads = spec.value_heads;
  const std::int64_t qkv_width = 2 * spec.key_width() + spec.value_width();
  const bool is_grouped = spec.head_order == HeadOrder::kGrouped;
  const auto columns = [&](const std::string& name, std::int64_t width, std::int64_t groups = 1) {
    return Columns(b, b.multiply(x, name, width), groups);
  };
  const auto merged = [&](const std::string& name, const std::string& grouped_name, std::int64_t width) {
    if (b.has(name + ".weight")) return std::optional(columns(name, width));
    if (is_grouped && b.has(grouped_name + ".weight"))
      return std::optional(columns(grouped_name, width, spec.key_heads));
    return std::optional<Columns>();
  };

  const std::optional<Columns> qkv_gate = merged("attn_qkv_gate", "ssm_in", qkv_width + spec.value_width());
  Columns qkv = qkv_gate ? *qkv_gate : columns("attn_qkv", qkv_width);
  std::optional<Columns> gate;
  if (!qkv_gate) gate.emplace(columns("attn_gate", spec.value_width()));
  std::optional<Columns> beta_alpha = merged("ssm_beta_alpha", "ssm_ba", 2 * heads);
  return {.q = qkv.take(spec.key_heads, spec.key_size),
          .k = qkv.take(spec.key_heads, spec.key_size),
          .v = qkv.take(heads, spec.value_size),
          .gate = (gate ? *gate : qkv).take(heads, spec.value_size),
          .beta = beta_alpha ? beta_alpha->take(heads) : b.multiply(x, "ssm_beta", heads),
          .alpha = beta_alpha ? beta_alpha->take(heads) : b.multiply(x, "ssm_alpha", heads)};
}

}  // namespace

Value gated_delta_net(ModelBuilder& b, const DeltaNetSpec& spec, Value x) {
  GraphBuilder& graph = b.graph();
  const std::int64_t heads = spec.value_heads;
  const Projections in = project(b, spec, x);
  Convolution convolution(b, "ssm_conv1d", 2 * spec.key_width() + spec.value_width(), spec.conv_taps);
  const Value q =
      l2_norm(b, graph.activate(convolution.apply(in.q, "q_conv"), Activation::kSilu), kL2NormEpsilon);
  const Value k =
      l2_norm(b, graph.activate(convolution.apply(in.k, "k_conv"), Activation::kSilu), kL2NormEpsilon);
  const Value v = graph.activate(convolution.apply(in.v, "v_conv"), Activation::kSilu);

  const Value beta = graph.unary(in.beta, Unary::kSigmoid);
  const Value step = graph.unary(graph.add(in.alpha, b.weight("ssm_dt.bias", {heads})), Unary::kSoftplus);
  const Value log_decay = graph.mul(step, b.weight("ssm_a", {heads}));
  const Value state =
      b.cache(CacheKind::kRecurrent, "delta_state", {DType::kF32, {heads, spec.key_size, spec.value_size}});
  const float scale = 1 / std::sqrt(static_cast<float>(spec.key_size));
  const Value mixed = b.named(graph.gated_delta_rule(q, k, v, log_decay, beta, state,
                                                     b.input(Input::kStateSlots), scale, spec.head_order)[0],
                              "delta");
  const Value normed = rms_norm(b, mixed, "ssm_norm");
  return b.named(spec.has_sigmoid_gate ? graph.mul(graph.unary(in.gate, Unary::kSigmoid), normed)
                                       : graph.gated(in.gate, normed, Activation::kSilu),
                 "delta_gated");
}

}  // namespace keel::models
