#include "conformance/layers.h"

#include <cmath>
#include <utility>

#include "base/checked.h"

namespace keel::conformance {
namespace {

std::int64_t tokens_of(const Steps& steps) {
  std::int64_t tokens = 0;
  for (const SequenceStep& step : steps) tokens += step.tokens;
  return tokens;
}

class MixerBuilder {
 public:
  MixerBuilder(ScenarioBuilder& builder, const MixerLayer& layer, const Steps& steps)
      : b_(builder),
        layer_(layer),
        tokens_(b_.tokens(steps.empty() ? 9 : tokens_of(steps))),
        slot_count_(std::max<std::int64_t>(2 * std::ssize(steps), 5)) {
    std::vector<std::int32_t> slots;
    for (std::int32_t i = 0; i < std::ssize(steps); ++i) {
      for (std::int32_t t = 0; t < steps[i].tokens; ++t)
        slots.insert(slots.end(), {2 * i + (t == 0 ? i % 2 : 0), 2 * i});
    }
    while (std::ssize(slots) < 2 * tokens_.capacity)
      slots.push_back(static_cast<std::int32_t>(b_.random().between(0, slot_count_ - 1)));
    slots_ = b_.integers(tokens_, slots, 2);
    projected_ = b_.activations(
        tokens_, Sizes{2 * layer.key_heads * layer.key_size + layer.heads * (3 * layer.value_size + 2)});
  }

  Value short_conv() {
    const Value before = values();
    const Value after = values();
    return b_.mul(convolve(b_.mul(before, values()), false), after);
  }

  Value mamba() {
    const Value gate = values();
    const Value x = b_.activate(convolve(values(), true), Activation::kSilu);
    const Value writes = b_.activate(convolve(keys(), true), Activation::kSilu);
    const Value reads = b_.activate(convolve(keys(), true), Activation::kSilu);
    const auto [step, log_decay] = steps_and_decays();
    const Value scanned = b_.selective_scan(x, writes, reads, log_decay, step, state(), slots_)[0];
    const Value mixed =
        b_.add(b_.mul(x, b_.random_parameter(Op::kWeight, {DType::kF32, {layer_.heads, 1}})), scanned);
    return b_.scale(b_.gated(gate, mixed, Activation::kSilu), 1 / static_cast<float>(layer_.key_size));
  }

  Value delta_net(bool is_tiled) {
    const auto unit_rows = [&] {
      const Value x = b_.activate(convolve(keys(), false), Activation::kSilu);
      const float gain = 1 / std::sqrt(static_cast<float>(layer_.key_size));
      return b_.rms_norm(x, constant({layer_.key_size}, gain), 1e-6F);
    };
    const Value q = unit_rows();
    const Value k = unit_rows();
    const Value v = b_.activate(convolve(values(), false), Activation::kSilu);
    const Value beta = b_.unary(take({layer_.heads}), Unary::kSigmoid);
    const Value log_decay = steps_and_decays().second;
    const Value mixed = b_.gated_delta_rule(q, k, v, log_decay, beta, state(), slots_, 0.5F,
                                            is_tiled ? HeadOrder::kTiled : HeadOrder::kGrouped)[0];
    const Value normed = b_.rms_norm(mixed, random_vector(b_, layer_.value_size), 1e-2F);
    return is_tiled ? b_.mul(b_.unary(values(), Unary::kSigmoid), normed)
                    : b_.gated(values(), normed, Activation::kSilu);
  }

 private:
  Value take(const Shape& shape) {
    const Value part = b_.slice(projected_, 1, std::exchange(column_, column_ + shape.element_count()),
                                shape.element_count());
    return shape.rank() == 1 ? part : b_.reshape(part, {tokens_.capacity, shape[0], shape[1]});
  }
  Value keys() { return take({layer_.key_heads, layer_.key_size}); }
  Value values() { return take({layer_.heads, layer_.value_size}); }
  Value state() {
    return b_.random_parameter(
        Op::kState, {DType::kF32, {slot_count_, layer_.heads, layer_.key_size, layer_.value_size}});
  }

  Value constant(const Shape& shape, float value) {
    const std::vector<float> values(shape.element_count(), value);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    return b_.parameter(Op::kWeight, {DType::kF32, shape}, {bytes.begin(), bytes.end()});
  }

  Value convolve(Value x, bool has_bias) {
    constexpr std::int64_t kTaps = 4;
    const Shape shape = b_.type(x).shape;
    const Value filters =
        b_.random_parameter(Op::kWeight, {DType::kF32, {kTaps, shape[1], shape[2]}}, Form::kPlain, 0.5F);
    const Value inputs =
        b_.random_parameter(Op::kState, {DType::kF32, {slot_count_, shape[1], kTaps - 1, shape[2]}});
    const Value convolved = b_.causal_conv(x, filters, inputs, slots_)[0];
    return has_bias ? b_.add(convolved, b_.random_parameter(Op::kWeight, {DType::kF32, {shape[1], shape[2]}}))
                    : convolved;
  }

  std::pair<Value, Value> steps_and_decays() {
    const Value raw = take({layer_.heads});
    const Value step = b_.unary(b_.add(raw, random_vector(b_, layer_.heads)), Unary::kSoftplus);
    return {step, b_.mul(step, constant({layer_.heads}, -0.3F))};
  }

  ScenarioBuilder& b_;
  const MixerLayer& layer_;
  ScenarioBuilder::Tokens tokens_;
  std::int64_t slot_count_;
  Value slots_;
  Value projected_;
  std::int64_t column_ = 0;
};

}  // namespace

Value gated_experts(ScenarioBuilder& b, const ExpertsLayer& layer, std::int64_t tokens) {
  const auto live = b.tokens(tokens);
  const Value x = b.activations(live, Sizes{1, layer.depth});
  // Each token's experts differ, and the first expert is a favourite.
  std::vector<std::int32_t> chosen;
  for (std::int64_t token = 0; token < live.capacity; ++token) {
    const std::int64_t first = b.random().between(0, 3) == 0 ? 0 : b.random().between(0, layer.experts - 1);
    for (std::int64_t i = 0; i < layer.used; ++i)
      chosen.push_back(static_cast<std::int32_t>((first + i) % layer.experts));
  }
  const Value choices = b.integers(live, chosen, layer.used);
  const auto multiply = [&](std::int64_t rows) {
    const float magnitude = 1 / std::sqrt(static_cast<float>(layer.depth));
    return b.expert_matmul(x,
                           b.random_parameter(Op::kWeight, {layer.dtype, {layer.experts, rows, layer.depth}},
                                              Form::kPlain, magnitude),
                           choices);
  };
  if (layer.gate == ExpertsLayer::Gate::kOneMatrix) {
    const Value both = multiply(2 * layer.rows);
    return b.gated(b.slice(both, 2, 0, layer.rows), b.slice(both, 2, layer.rows, layer.rows),
                   Activation::kGelu);
  }
  std::array products = {multiply(layer.rows), multiply(layer.rows)};
  if (layer.gate == ExpertsLayer::Gate::kTwoMatrices)
    return b.gated(products[0], products[1], Activation::kSilu);
  for (Value& product : products) {
    const Value biases = b.random_parameter(Op::kWeight, {DType::kF32, {1, layer.experts, layer.rows}});
    product = b.add(product, b.gather_within(biases, choices));
  }
  return b.clamped_gated(products[0], products[1], 1.702F, 1);
}

Value paged_sequences(ScenarioBuilder& b, const AttentionLayer& layer, const Steps& steps) {
  std::vector<std::int32_t> ranges;
  std::int32_t begin = 0;
  for (const SequenceStep& step : steps) {
    for (std::int32_t t = 1; t <= step.tokens; ++t)
      ranges.insert(ranges.end(), {begin, begin + step.earlier + t});
    begin += round_up<std::int32_t>(step.earlier + step.tokens, kPageSlots);
  }
  std::vector<std::int32_t> pages(begin / kPageSlots);
  for (std::size_t i = 0; i < pages.size(); ++i) pages[i] = static_cast<std::int32_t>(pages.size() - 1 - i);
  const Value table = b.integers(b.tokens(std::ssize(pages)), pages);
  const auto tokens = b.tokens(tokens_of(steps));
  const auto cache = [&] {
    return b.random_parameter(Op::kState, {layer.cache, {begin, layer.groups, layer.key_size}});
  };
  const Value keys = cache();
  const Value values = layer.value_size < layer.key_size ? b.slice(keys, 2, 0, layer.value_size) : cache();
  const Value queries = b.activations(tokens, Sizes{layer.heads, layer.key_size});
  return b.paged_attention(queries, keys, values, b.integers(tokens, ranges, 2), table, {},
                           6 / std::sqrt(static_cast<float>(layer.key_size)));
}

Value recurrent_mixer(ScenarioBuilder& b, const MixerLayer& layer, const Steps& steps) {
  MixerBuilder mixer(b, layer, steps);
  if (layer.kind == MixerLayer::Kind::kShortConv) return mixer.short_conv();
  return layer.kind == MixerLayer::Kind::kMamba
             ? mixer.mamba()
             : mixer.delta_net(layer.kind == MixerLayer::Kind::kTiledDeltaNet);
}

}  // namespace keel::conformance
