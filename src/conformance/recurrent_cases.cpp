#include <fmt/core.h>

#include <cmath>

#include "conformance/op_cases.h"
#include "conformance/random_graph.h"

namespace keel::conformance {
namespace {

constexpr std::int64_t kStateSlots = 5;

enum class SlotOrder : std::uint8_t {
  kInPlace,   ///< One sequence, which overwrites its slot.
  kKeepsOld,  ///< One sequence, which reads one slot and goes on in another.
  kRandom,
};

Value state_slots(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens, SlotOrder order) {
  std::vector<std::int32_t> slots(static_cast<std::size_t>(2 * tokens.capacity), kStateSlots - 1);
  if (order == SlotOrder::kKeepsOld) slots[0] = 0;
  if (order == SlotOrder::kRandom) {
    for (std::int32_t& slot : slots) slot = static_cast<std::int32_t>(b.random().between(0, kStateSlots - 1));
  }
  return b.integers(tokens, slots, 2);
}

/// Keys of about this magnitude are shorter than 1, so that no token makes the state grow.
float key_magnitude(std::int64_t key_size) { return 0.5F / std::sqrt(static_cast<float>(key_size)); }

class RecurrentLayer {
 public:
  explicit RecurrentLayer(ScenarioBuilder& builder)
      : b_(builder),
        tokens_(b_.tokens(between(1, 6))),
        key_heads_(between(1, 4)),
        heads_(key_heads_ * between(1, 3)),
        order_(between(0, 1) == 0 ? HeadOrder::kGrouped : HeadOrder::kTiled) {}

  std::vector<Value> build() {
    Value x = b_.activations(tokens_, Sizes{kHiddenSize});
    state_ = b_.random_parameter(Op::kState, {DType::kF32, {kStateSlots, heads_, kKeySize, kValueSize}});
    if (between(0, 5) == 0) outputs_.push_back(b_.cast(state_, DType::kF32));
    for (std::int64_t steps = between(1, 2); steps > 0; --steps) x = mix(x);
    outputs_.push_back(x);
    if (between(0, 5) == 0) outputs_.push_back(b_.cast(state_, DType::kF32));
    return outputs_;
  }

 private:
  static constexpr std::int64_t kHiddenSize = 24;
  static constexpr std::int64_t kKeySize = 8;
  static constexpr std::int64_t kValueSize = 32;

  std::int64_t between(std::int64_t low, std::int64_t high) { return b_.random().between(low, high); }
  Value project(Value x, std::int64_t size) {
    return b_.matmul(x, random_matrix(b_, DType::kF32, size, b_.type(x).shape.row_size()));
  }

  Value convolve(Value x) {
    constexpr std::int64_t kTaps = 3;
    const Value filters =
        b_.random_parameter(Op::kWeight, {DType::kF32, {kTaps, heads_, kValueSize}}, Form::kPlain, 0.5F);
    const Value state =
        b_.random_parameter(Op::kState, {DType::kF32, {kStateSlots, heads_, kTaps - 1, kValueSize}});
    return b_.causal_conv(x, filters, state, state_slots(b_, tokens_, SlotOrder::kRandom))[0];
  }

  Value mix(Value x) {
    const Value qkv = project(x, 2 * key_heads_ * kKeySize + heads_ * kValueSize);
    std::int64_t column = 0;
    const auto next_heads = [&](std::int64_t count, std::int64_t size) {
      const Value part = b_.slice(qkv, 1, column, count * size);
      column += count * size;
      return b_.reshape(part, {tokens_.capacity, count, size});
    };
    Value q = next_heads(key_heads_, kKeySize);
    const Value k = b_.scale(next_heads(key_heads_, kKeySize), key_magnitude(kKeySize));
    Value v = next_heads(heads_, kValueSize);
    if (between(0, 1) == 0) v = convolve(v);
    if (between(0, 3) == 0) q = b_.activations(tokens_, Sizes{key_heads_, kKeySize});
    const Value log_decay = b_.scale(b_.unary(project(x, heads_), Unary::kSoftplus), -0.5F);
    const Value beta = b_.unary(project(x, heads_), Unary::kSigmoid);
    const Value slots = state_slots(b_, tokens_, SlotOrder::kRandom);
    auto [y, state] =
        b_.gated_delta_rule(q, k, v, log_decay, beta, state_, slots, key_magnitude(kKeySize), order_);
    state_ = state;

    if (between(0, 3) == 0) outputs_.push_back(y);
    if (between(0, 3) == 0) return project(x, kHiddenSize);  // The op may then matter only for its state.
    const std::int64_t first_head = between(0, 2) == 0 ? between(0, heads_ - 1) : 0;
    y = b_.rms_norm(b_.slice(y, 1, first_head, heads_ - first_head), random_vector(b_, kValueSize), 1);
    return project(b_.reshape(y, {tokens_.capacity, (heads_ - first_head) * kValueSize}), kHiddenSize);
  }

  ScenarioBuilder& b_;
  ScenarioBuilder::Tokens tokens_;
  std::int64_t key_heads_;
  std::int64_t heads_;
  HeadOrder order_;
  Value state_;
  std::vector<Value> outputs_;
};

/// The sizes are the live tokens, key heads, heads, key size and value size.
Value recurrence_case(ScenarioBuilder& b, Op op, const Sizes& sizes, Form form, SlotOrder slot_order,
                      HeadOrder head_order) {
  const auto tokens = b.tokens(sizes[0]);
  const Value q = b.activations(tokens, Sizes{sizes[1], sizes[3]}, form);
  const Value k = b.activations(tokens, Sizes{sizes[1], sizes[3]}, form, key_magnitude(sizes[3]));
  const Value v = b.activations(tokens, Sizes{sizes[2], sizes[4]}, form);
  const Value log_decay = b.activations(tokens, Sizes{sizes[2]}, form, 0.1F);
  const Value beta = b.activations(tokens, Sizes{sizes[2]}, form, 0.5F);
  const Value state =
      b.random_parameter(Op::kState, {DType::kF32, {kStateSlots, sizes[2], sizes[3], sizes[4]}});
  const Value slots = state_slots(b, tokens, slot_order);
  if (op == Op::kSelectiveScan) return b.selective_scan(v, q, k, log_decay, beta, state, slots)[0];
  return b.gated_delta_rule(q, k, v, log_decay, beta, state, slots, key_magnitude(sizes[3]), head_order)[0];
}

/// The sizes are the live tokens, heads, size and taps.
Value conv_case(ScenarioBuilder& b, const Sizes& sizes, Form form, SlotOrder slot_order) {
  const auto tokens = b.tokens(sizes[0]);
  const Value x = b.activations(tokens, Sizes{sizes[1], sizes[2]}, form);
  const Value filters = b.random_parameter(Op::kWeight, {DType::kF32, {sizes[3], sizes[1], sizes[2]}}, form);
  const Value state =
      b.random_parameter(Op::kState, {DType::kF32, {kStateSlots, sizes[1], sizes[3] - 1, sizes[2]}});
  return b.causal_conv(x, filters, state, state_slots(b, tokens, slot_order))[0];
}

void add_slot_order(GraphCases& cases, SlotOrder order, std::string_view order_name, Form form) {
  const auto name = [&](std::string_view op, const Sizes& sizes) {
    return fmt::format("{}/F32/{}/{}/{}", op, to_string(sizes), order_name, to_string(form));
  };
  for (const Sizes& sizes : std::vector<Sizes>{
           {0, 1, 2, 3, 5}, {1, 1, 1, 1, 1}, {1, 2, 4, 128, 128}, {7, 3, 3, 17, 33}, {40, 2, 6, 16, 300}}) {
    for (const Op op : {Op::kGatedDeltaRule, Op::kSelectiveScan}) {
      cases.push_back({name(to_string(op), sizes), kSumTolerance, [=](ScenarioBuilder& b) {
                         return std::vector{recurrence_case(b, op, sizes, form, order, HeadOrder::kGrouped)};
                       }});
    }
  }
  const Sizes tiled = {67, 2, 6, 5, 9};
  cases.push_back({name("gated_delta_rule", tiled) + "/tiled", kSumTolerance, [=](ScenarioBuilder& b) {
                     return std::vector{
                         recurrence_case(b, Op::kGatedDeltaRule, tiled, form, order, HeadOrder::kTiled)};
                   }});
  for (const Sizes& sizes :
       std::vector<Sizes>{{0, 2, 3, 4}, {1, 1, 1, 2}, {1, 4, 128, 4}, {9, 3, 33, 3}, {20, 2, 300, 7}}) {
    cases.push_back({name("causal_conv", sizes), kF32Tolerance,
                     [=](ScenarioBuilder& b) { return std::vector{conv_case(b, sizes, form, order)}; }});
  }
}

}  // namespace

void add_recurrent_cases(GraphCases& cases) {
  for (const Form form : kForms) {
    add_slot_order(cases, SlotOrder::kInPlace, "in-place", form);
    add_slot_order(cases, SlotOrder::kKeepsOld, "keeps-old", form);
    add_slot_order(cases, SlotOrder::kRandom, "random", form);
  }
}

GraphCase random_recurrent_graph(std::uint64_t seed) {
  return {fmt::format("random/recurrent-{}", seed), 2 * kSumTolerance,
          [](ScenarioBuilder& b) { return RecurrentLayer(b).build(); }};
}

}  // namespace keel::conformance
