#include <algorithm>
#include <cmath>
#include <numbers>

#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

/// The first source, which must have the result's sizes.
Result<Value> like_result(Translator& t) {
  KEEL_TRY(require_that(t.sizes(0) == t.step->result.sizes, "the source and the result differ in shape"));
  return t.scope.floats(t.source(0));
}

/// The second source, repeated as far as broadcasting does not do that.
Result<Value> repeated_operand(Translator& t) {
  Layout wanted = t.source(1).layout;
  bool broadcasts = true;
  for (int axis = 0; axis < 4; ++axis) {
    KEEL_TRY(require_that(t.sizes(0)[axis] % wanted.sizes[axis] == 0,
                          "the second source does not repeat to the first"));
    broadcasts = broadcasts && (wanted.sizes[axis] == 1 || wanted.sizes[axis] == t.sizes(0)[axis]);
  }
  if (broadcasts) return t.scope.floats(t.source(1));
  KEEL_ASSIGN(Value value, t.scope.floats(t.source(1), outermost_first(wanted.sizes)));
  for (int axis = 0; axis < 4; ++axis) {
    if (wanted.sizes[axis] > 1) wanted.sizes[axis] = t.sizes(0)[axis];
    value = t.repeated(value, 3 - axis, wanted.sizes[axis]);
  }
  return t.b().reshape(value, wanted.shape());
}

/// The angle of each pair for a position of 1, as YaRN defines it.
struct Frequencies {
  std::int64_t pairs;
  float original_context;
  float base;
  float interpolation;
  float extrapolation;
  float fast_turns;
  float slow_turns;

  /// The pair that turns this often in the original context.
  float pair_with(float turns) const {
    return static_cast<float>(pairs) * std::log(original_context / (turns * 2 * std::numbers::pi_v<float>)) /
           std::log(base);
  }

  float of(std::int64_t pair) const {
    const double plain = std::pow(double{base}, -static_cast<double>(pair) / static_cast<double>(pairs));
    if (extrapolation == 0) return static_cast<float>(plain * interpolation);
    const float low = std::fmax(std::floor(pair_with(fast_turns)), 0.0F);
    const float high = std::fmin(std::ceil(pair_with(slow_turns)), static_cast<float>(2 * pairs - 1));
    const float ramp =
        std::clamp((static_cast<float>(pair) - low) / std::fmax(high - low, 0.001F), 0.0F, 1.0F);
    const float kept = (1 - ramp) * extrapolation;
    return static_cast<float>(plain * (interpolation * (1 - kept) + kept));
  }
};

Result<Value> frequencies_input(Translator& t, const Frequencies& frequencies) {
  std::string key(reinterpret_cast<const char*>(t.step->parameters.data()), sizeof t.step->parameters);
  std::optional<Layout> divisors;
  if (t.step->sources[2]) {
    KEEL_ASSIGN(divisors, t.scope.on_host(t.source(2)));
    KEEL_TRY(require_that(divisors->dtype() == DType::kF32 && divisors->sizes[0] >= frequencies.pairs,
                          "there must be an F32 factor for each pair"));
    divisors->sizes = {frequencies.pairs, 1, 1, 1};
    key += key_of(*divisors);
  }
  const auto fill = [=](Memory& memory, std::byte* bytes) {
    if (divisors) KEEL_TRY(memory.read(*divisors, bytes));
    auto* values = reinterpret_cast<float*>(bytes);
    for (std::int64_t pair = 0; pair < frequencies.pairs; ++pair)
      values[pair] = frequencies.of(pair) / (divisors ? values[pair] : 1);
    return Status();
  };
  return t.scope.input(key, {{DType::kF32, {frequencies.pairs}}, fill, !divisors});
}

}  // namespace

Result<Value> copy(Translator& t) {
  const Layout& from = t.source(0).layout;
  KEEL_TRY(accept_only((from.dtype() == DType::kI32) == (t.step->result.dtype() == DType::kI32),
                       "conversions between integers and floats"));
  KEEL_ASSIGN(const Value value, t.scope.read(t.source(0), from.shape()));
  if (const Result<Layout> origin = t.scope.on_host(t.source(0));
      origin.ok() && *origin == from && from.dtype() == DType::kF32 &&
      t.step->result.dtype() == DType::kF16 && from.sizes == t.step->result.sizes)
    t.write.converted_from = from;
  return t.b().cast(value, t.step->result.dtype());
}

Result<Value> binary(Translator& t) {
  const std::string_view op = t.step->op;
  const Layout& first = t.source(0).layout;
  const Scope::Write* earlier = t.scope.holder(first.range());
  if (op == "MUL" && earlier != nullptr && earlier->norm && earlier->layout == first &&
      first.sizes == t.step->result.sizes && t.source(1).layout.shape() == Shape{first.sizes[0]}) {
    const Scope::PendingNorm pending = *earlier->norm;
    KEEL_ASSIGN(const Value weight, t.scope.floats(t.source(1)));
    return t.b().rms_norm(pending.x, weight, pending.epsilon);
  }
  KEEL_ASSIGN(const Value a, like_result(t));
  KEEL_ASSIGN(const Value b, repeated_operand(t));
  if (op == "MUL") return t.b().mul(a, b);
  if (op == "DIV") return t.b().div(a, b);
  return t.b().add(a, op == "SUB" ? t.b().scale(b, -1) : b);
}

Result<Value> scale(Translator& t) {
  KEEL_ASSIGN(const Value x, like_result(t));
  const Value scaled = t.b().scale(x, t.step->real(0));
  return t.step->real(1) == 0 ? scaled : t.b().add(scaled, t.scope.constant(t.step->real(1)));
}

Result<Value> clamp(Translator& t) {
  KEEL_ASSIGN(Value x, like_result(t));
  if (const float high = t.step->real(1); high != INFINITY)
    x = t.b().scale(t.b().maximum(t.b().scale(x, -1), t.scope.constant(-high)), -1);
  return t.b().maximum(x, t.scope.constant(t.step->real(0)));
}

Result<Value> unary(Translator& t) {
  constexpr std::uint32_t kRelu = 6;
  constexpr std::uint32_t kGelu = 8;
  constexpr std::uint32_t kSilu = 10;
  const std::uint32_t kind = t.step->parameters[0];
  KEEL_TRY(
      accept_only(kind == kRelu || kind == kGelu || kind == kSilu, fmt::format("the unary op {}", kind)));
  KEEL_ASSIGN(const Value x, like_result(t));
  if (kind == kRelu) return t.b().maximum(x, t.scope.constant(0));
  return t.b().activate(x, kind == kGelu ? Activation::kGelu : Activation::kSilu);
}

Result<Value> gated_unit(Translator& t) {
  constexpr std::uint32_t kReglu = 0;
  constexpr std::uint32_t kSwiglu = 2;  // GEGLU lies between.
  const std::uint32_t kind = t.step->parameters[0];
  KEEL_TRY(accept_only(kind <= kSwiglu, fmt::format("the gated unit {}", kind)));
  const bool halves = !t.step->sources[1];
  std::array sizes = t.step->result.sizes;
  const std::int64_t size = sizes[0];
  if (halves) sizes[0] = 2 * size + t.sizes(0)[0] % 2;  // An odd row's last value is left out.
  KEEL_TRY(require_that(t.sizes(0) == sizes && (halves || t.sizes(1) == sizes), "the shapes do not match"));
  KEEL_ASSIGN(Value gate, t.scope.floats(t.source(0)));
  KEEL_ASSIGN(Value up, halves ? gate : t.scope.floats(t.source(1)));
  if (halves) {
    const int axis = t.b().type(gate).shape.rank() - 1;
    const bool swapped = t.step->parameters[1] != 0;
    gate = t.b().slice(gate, axis, swapped ? size : 0, size);
    up = t.b().slice(up, axis, swapped ? 0 : size, size);
  }
  if (kind == kReglu) return t.b().mul(t.b().maximum(gate, t.scope.constant(0)), up);
  return t.b().gated(gate, up, kind == kSwiglu ? Activation::kSilu : Activation::kGelu);
}

Result<Value> norm(Translator& t) {
  const float epsilon = t.step->real(0);
  KEEL_TRY(require_that(epsilon >= 0 && std::isfinite(epsilon), "epsilon is negative or not finite"));
  KEEL_ASSIGN(const Value x, like_result(t));
  const std::int64_t size = t.sizes(0)[0];
  if (t.step->op == "NORM")
    return t.b().layer_norm(x, t.scope.constant(1, size), t.scope.constant(0, size), epsilon);
  // A weight usually follows. A view of a state cannot wait for it, since the state may change meanwhile.
  const Scope::Write* from = t.scope.holder(t.source(0).layout.range());
  if (!x || t.step->result.dtype() != DType::kF32 || (from != nullptr && from->is_state))
    return t.b().rms_norm(x, t.scope.constant(1, size), epsilon);
  t.write.norm = {x, epsilon};
  return Value();
}

Result<Value> sum_rows(Translator& t) {
  const auto [size, rows, matrices, batches] = t.sizes(0);
  KEEL_TRY(require_that(t.step->result.sizes == std::array<std::int64_t, 4>{1, rows, matrices, batches},
                        "the shapes do not match"));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(0)));
  return t.b().matmul(x, t.scope.reshaped(t.scope.constant(1, size), {1, size}));
}

Result<Value> sort_rows(Translator& t) {
  const std::int64_t kept = t.step->result.sizes[0];
  const std::uint32_t order = t.step->parameters[0];
  std::array sizes = t.sizes(0);
  if (t.step->op == "TOP_K") sizes[0] = kept;
  KEEL_TRY(require_that(t.step->result.sizes == sizes && order <= (t.step->op == "TOP_K" ? 0U : 1U),
                        "the shapes or the order are wrong"));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(0)));
  // TOP_K may give any order. Of a whole row it ascends, so that it is also right as a later dialect's
  // ARGSORT.
  const bool ascends = order == 0 && kept == t.sizes(0)[0];
  return t.b().top_k(ascends ? t.b().scale(x, -1) : x, kept);
}

Result<Value> rope(Translator& t) {
  constexpr std::uint32_t kHalves = 2;
  const Step& step = *t.step;
  const auto [size, heads, tokens, batches] = t.sizes(0);
  const std::int64_t rotated = step.parameters[1];
  const std::uint32_t mode = step.parameters[2];
  KEEL_TRY(accept_only((mode == 0 || mode == kHalves) && step.parameters[15] == 0, "this mode of RoPE"));
  KEEL_TRY(require_that(t.sizes(0) == step.result.sizes && rotated > 0 && rotated % 2 == 0 &&
                            rotated <= size && t.source(1).layout.shape() == Shape{tokens},
                        "the shapes do not match"));
  const Frequencies law{rotated / 2,  static_cast<float>(static_cast<std::int32_t>(step.parameters[4])),
                        step.real(5), step.real(6),
                        step.real(7), step.real(9),
                        step.real(10)};
  KEEL_ASSIGN(const Value frequencies, frequencies_input(t, law));
  KEEL_ASSIGN(const Value positions, t.scope.read(t.source(1), {tokens}));
  const float magnitude =
      step.real(8) * (law.extrapolation == 0 ? 1 : 1 - 0.1F * std::log(law.interpolation));
  // Batches have the same positions, so they count as more heads.
  const Source by_token{t.source(0).layout.permuted({0, 1, 3, 2}), t.source(0).leaf};
  KEEL_ASSIGN(const Value x, t.scope.floats(by_token, {tokens, batches * heads, size}));
  const Value turned = t.b().rope(x, positions, frequencies,
                                  mode == kHalves ? RopePairing::kHalves : RopePairing::kAdjacent, magnitude);
  if (batches == 1) return turned;
  return t.b().cast(t.b().permute(t.b().reshape(turned, {tokens, batches, heads, size}), {1, 0, 2, 3}),
                    DType::kF32);
}

}  // namespace keel::worker::ggml
