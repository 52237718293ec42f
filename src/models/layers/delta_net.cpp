#include "models/layers/delta_net.h"

#include <cmath>

#include "models/layers/norms.h"

namespace keel::models {
namespace {

constexpr float kL2NormEpsilon = 1e-6F;

/// Parts of a projection's result, which are taken in order. The result has `groups` equal runs of columns,
/// and each run holds its share of every part.
class Columns {
 public:
  Columns(ModelBuilder& b, Value all, std::int64_t groups = 1)
      : graph_(b.graph()),
        tokens_(b.shape(all)[0]),
        groups_(groups),
        all_(groups == 1 ? all : graph_.reshape(all, {tokens_, groups, b.shape(all)[1] / groups})) {}

  /// The next part, as [tokens, heads, size], or as [tokens, heads] without a size.
  Value take(std::int64_t heads, std::optional<std::int64_t> size = {}) {
    const std::int64_t width = heads / groups_ * size.value_or(1);
    Value part = graph_.slice(all_, groups_ == 1 ? 1 : 2, std::exchange(next_, next_ + width), width);
    if (groups_ > 1 && heads > groups_) part = graph_.cast(part, DType::kF32);
    return graph_.reshape(part, size ? Shape{tokens_, heads, *size} : Shape{tokens_, heads});
  }

 private:
  GraphBuilder& graph_;
  std::int64_t tokens_;
  std::int64_t groups_;
  Value all_;
  std::int64_t next_ = 0;
};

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

/// Convolves heads whose filters start at row `first` of `all_filters`. Queries, keys and values each have a
/// convolution of their own, so that a tensor split can divide them by heads.
Value convolve(ModelBuilder& b, Value x, Value all_filters, std::int64_t first, const std::string& name) {
  GraphBuilder& graph = b.graph();
  const std::int64_t heads = b.shape(x)[1];
  const std::int64_t size = b.shape(x)[2];
  const std::int64_t taps = b.shape(all_filters)[1];
  const Value rows = graph.slice(all_filters, 0, first, heads * size);
  const Value filters = graph.permute(graph.reshape(rows, {heads, size, taps}), {2, 0, 1});
  const Value state = b.cache(CacheKind::kRecurrent, name + "_state", {DType::kF32, {heads, taps - 1, size}});
  const Value convolved = b.named(graph.causal_conv(x, filters, state, b.input(Input::kStateSlots))[0], name);
  return graph.activate(convolved, Activation::kSilu);
}

}  // namespace

Value gated_delta_net(ModelBuilder& b, const DeltaNetSpec& spec, Value x) {
  GraphBuilder& graph = b.graph();
  const std::int64_t heads = spec.value_heads;
  const Projections in = project(b, spec, x);
  const Value filters =
      b.weight("ssm_conv1d.weight", {2 * spec.key_width() + spec.value_width(), spec.conv_taps}, true);
  const Value q = l2_norm(b, convolve(b, in.q, filters, 0, "q_conv"), kL2NormEpsilon);
  const Value k = l2_norm(b, convolve(b, in.k, filters, spec.key_width(), "k_conv"), kL2NormEpsilon);
  const Value v = convolve(b, in.v, filters, 2 * spec.key_width(), "v_conv");

  const Value beta = graph.unary(in.beta, Unary::kSigmoid);
  const Value step = graph.unary(graph.add(in.alpha, b.weight("ssm_dt.bias", {heads})), Unary::kSoftplus);
  const Value log_decay = graph.mul(step, b.weight("ssm_a", {heads}));
  const Value state =
      b.cache(CacheKind::kRecurrent, "delta_state", {DType::kF32, {heads, spec.key_size, spec.value_size}});
  const float scale = 1 / std::sqrt(static_cast<float>(spec.key_size));
  const Value mixed = b.named(graph.gated_delta_rule(q, k, v, log_decay, beta, state,
                                                     b.input(Input::kStateSlots), scale, spec.head_order)[0],
                              "delta");
  return b.named(graph.gated(in.gate, rms_norm(b, mixed, "ssm_norm"), Activation::kSilu), "delta_gated");
}

}  // namespace keel::models
