// ggml's recurrent ops take a state as a value, and return the new one after their output. Keel's update a
// state in place, so they run on a scratch state, which also undoes ggml's transposition of each head's
// matrix.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

/// The sizes of a recurrence over sequences of equal length.
struct Recurrence {
  std::int64_t key_size;
  std::int64_t value_size;
  std::int64_t heads;
  std::int64_t tokens;  ///< Of each sequence.
  std::int64_t sequences;
  std::int64_t snapshots;  ///< The result has room for the states after this many of the last tokens.

  std::int64_t all_tokens() const { return tokens * sequences; }
  std::int64_t kept() const { return std::min(snapshots, tokens); }
  std::int64_t output_count() const { return all_tokens() * heads * value_size; }
  /// The states of all sequences after their last token, then after the one before it, and so on.
  Shape state_shape() const { return {kept() * sequences, heads, key_size, value_size}; }
  /// Where a token leaves its sequence's state. The first token finds the initial state there too.
  std::int64_t slot(std::int64_t sequence, std::int64_t token) const {
    return std::min(tokens - 1 - token, kept() - 1) * sequences + sequence;
  }

  Status check(const Layout& result) const {
    const std::int64_t rest = result.count() - output_count();
    const std::int64_t state = heads * key_size * value_size;
    return require_shapes(result.dtype() == DType::kF32 && result.is_dense() && snapshots > 0 &&
                          rest % state == 0 && rest / state == snapshots * sequences);
  }
};

using Scan = std::function<std::array<Value, 2>(Value state, Value slots)>;

/// `initial` is [sequences, heads, value size, key size]. Writes the output, and returns the new states.
Result<Value> run_recurrence(Translator& t, const Recurrence& sizes, Value initial, const Scan& scan) {
  const std::string name =
      fmt::format("{} tokens of {} sequences, keeping {}", sizes.tokens, sizes.sequences, sizes.kept());
  const Value starts =
      t.indices("first slots for " + name, sizes.sequences, [=](std::int64_t i) { return sizes.slot(i, 0); });
  const Value slots = t.indices("slots for " + name, 2 * sizes.all_tokens(), [=](std::int64_t i) {
    const std::int64_t token = i / 2 % sizes.tokens;
    return sizes.slot(i / 2 / sizes.tokens, i % 2 == 0 ? token - 1 : token);
  });
  Value& state = t.scope.scratch(sizes.state_shape());
  state = t.b().scatter_rows(state, starts, t.b().permute(initial, {0, 1, 3, 2}));
  const auto [output, updated] = scan(state, t.scope.reshaped(slots, {sizes.all_tokens(), 2}));
  state = updated;
  if (!output) return output;

  const Layout& result = t.step->result;
  const Layout first = Layout::dense(result.address, result.type, {sizes.output_count(), 1, 1, 1});
  t.scope.write({.layout = first, .value = output});
  t.write.layout =
      Layout::dense(first.range().end, result.type, {sizes.state_shape().element_count(), 1, 1, 1});
  return t.permuted(state, {0, 1, 3, 2});
}

}  // namespace

// All of the first source's columns pass through the convolution, and the outputs of the first few, which are
// the history, are dropped. So what the scratch state held before does not matter.
Result<Value> convolve(Translator& t) {
  constexpr std::int64_t kWidestHead = 256;
  const auto [columns, channels, sequences, batches] = t.sizes(0);
  const std::int64_t taps = t.sizes(1)[0];
  const std::int64_t tokens = columns - taps + 1;
  KEEL_TRY(require_shapes(batches == 1 && t.sizes(1) == Sizes{taps, channels, 1, 1} &&
                          t.step->result.sizes == Sizes{channels, tokens, sequences, 1}));
  const std::int64_t size = std::gcd(channels, kWidestHead);  // The threads divide the heads.
  const Shape shape = {sequences * columns, channels / size, size};
  const Scope::Write* from = t.scope.holder(t.source(0).layout.range());
  const bool is_transposed = from != nullptr && from->transposed && from->layout == t.source(0).layout;
  KEEL_ASSIGN(const Value x, is_transposed ? t.scope.reshaped(from->transposed, shape)
                                           : t.scope.floats(reordered(t.source(0), {1, 0, 2, 3}), shape));
  KEEL_ASSIGN(const Value filters,
              t.scope.floats(reordered(t.source(1), {1, 0, 2, 3}), {taps, shape[1], size}));
  const Value slots = t.indices("zeros", 2 * shape[0], [](std::int64_t /*i*/) { return 0; });
  Value& state = t.scope.scratch({1, shape[1], taps - 1, size});
  const auto [output, updated] = t.b().causal_conv(x, filters, state, t.scope.reshaped(slots, {shape[0], 2}));
  state = updated;
  return t.b().cast(t.b().slice(t.b().reshape(output, {sequences, columns, channels}), 1, taps - 1, tokens),
                    DType::kF32);
}

Result<Value> selective_scan(Translator& t) {
  const auto [key_size, value_size, heads, cells] = t.sizes(0);
  const Recurrence sizes{key_size, value_size, heads, t.sizes(1)[2], t.sizes(1)[3], t.step->parameters[0]};
  const std::int64_t groups = t.sizes(4)[1];
  KEEL_TRY(accept_only(t.sizes(3)[0] == 1, "a decay for each element of the state, as in Mamba 1"));
  KEEL_TRY(require_shapes(t.sizes(1) == Sizes{value_size, heads, sizes.tokens, sizes.sequences} &&
                          t.sizes(2) == Sizes{heads, sizes.tokens, sizes.sequences, 1} &&
                          t.sizes(3) == Sizes{1, heads, 1, 1} &&
                          t.sizes(4) == Sizes{key_size, groups, sizes.tokens, sizes.sequences} &&
                          t.sizes(5) == t.sizes(4) && t.sizes(6) == Sizes{sizes.sequences, 1, 1, 1}));
  KEEL_TRY(sizes.check(t.step->result));
  const std::int64_t tokens = sizes.all_tokens();
  KEEL_ASSIGN(const Value states, t.scope.floats(t.source(0), {cells, heads, value_size, key_size}));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1), {tokens, heads, value_size}));
  KEEL_ASSIGN(const Value raw_steps, t.scope.floats(t.source(2), {tokens, heads}));
  KEEL_ASSIGN(const Value rates, t.scope.floats(t.source(3), {heads}));
  KEEL_ASSIGN(const Value b, t.scope.floats(t.source(4), {tokens, groups, key_size}));
  KEEL_ASSIGN(const Value c, t.scope.floats(t.source(5), {tokens, groups, key_size}));
  KEEL_ASSIGN(const Value ids, t.scope.read(t.source(6), {sizes.sequences}));
  const Value steps = t.b().unary(raw_steps, Unary::kSoftplus);
  return run_recurrence(t, sizes, t.b().gather_rows(states, ids), [&](Value state, Value slots) {
    return t.b().selective_scan(x, b, c, t.b().mul(steps, rates), steps, state, slots);
  });
}

Result<Value> gated_delta_net(Translator& t) {
  const auto [size, heads, length, sequences] = t.sizes(2);
  const Recurrence sizes{size, size, heads, length, sequences, t.step->parameters[0]};
  const std::int64_t groups = t.sizes(0)[1];
  KEEL_TRY(accept_only(t.sizes(3)[0] == 1, "a decay for each element of a key, as in Kimi Linear"));
  KEEL_TRY(require_shapes(t.sizes(0) == Sizes{size, groups, length, sequences} && t.sizes(1) == t.sizes(0) &&
                          t.sizes(3) == Sizes{1, heads, length, sequences} && t.sizes(4) == t.sizes(3) &&
                          t.sizes(5) == Sizes{size, size, heads, sequences}));
  KEEL_TRY(sizes.check(t.step->result));
  const std::int64_t tokens = sizes.all_tokens();
  KEEL_ASSIGN(const Value q, t.scope.floats(t.source(0), {tokens, groups, size}));
  KEEL_ASSIGN(const Value k, t.scope.floats(t.source(1), {tokens, groups, size}));
  KEEL_ASSIGN(const Value v, t.scope.floats(t.source(2), {tokens, heads, size}));
  KEEL_ASSIGN(const Value log_decay, t.scope.floats(t.source(3), {tokens, heads}));
  KEEL_ASSIGN(const Value beta, t.scope.floats(t.source(4), {tokens, heads}));
  KEEL_ASSIGN(const Value initial, t.scope.floats(t.source(5), {sequences, heads, size, size}));
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  return run_recurrence(t, sizes, initial, [&](Value state, Value slots) {
    return t.b().gated_delta_rule(q, k, v, log_decay, beta, state, slots, scale, HeadOrder::kTiled);
  });
}

}  // namespace keel::worker::ggml
