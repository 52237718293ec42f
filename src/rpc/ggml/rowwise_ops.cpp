#include <algorithm>
#include <cmath>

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

/// A function of one element, by its name in ggml.
Result<Value> apply(Translator& t, std::string_view function, Value x) {
  GraphBuilder& b = t.b();
  if (function == "SILU") return b.activate(x, Activation::kSilu);
  if (function == "GELU") return b.activate(x, Activation::kGelu);
  if (function == "GELU_ERF") return b.unary(x, Unary::kGeluErf);
  if (function == "GELU_QUICK") return b.mul(b.unary(b.scale(x, 1.702F), Unary::kSigmoid), x);
  if (function == "RELU") return b.maximum(x, t.scope.constant(0));
  if (function == "SIGMOID") return b.unary(x, Unary::kSigmoid);
  if (function == "SOFTPLUS") return b.unary(x, Unary::kSoftplus);
  if (function == "EXP") return b.unary(x, Unary::kExp);
  if (function == "TANH") return b.soft_cap(x, 1);
  if (function == "NEG") return b.scale(x, -1);
  if (function == "ABS") return b.maximum(b.scale(x, -1), x);
  if (function == "SQR") return b.mul(x, x);
  // Twice this factor takes the smallest float beyond 1.
  constexpr float kHuge = 0x1p75F;
  if (function == "SGN" || function == "STEP")
    return t.clamped(b.scale(b.scale(x, kHuge), kHuge), function == "SGN" ? -1 : 0, 1);
  return error(StatusCode::kUnsupported, "Keel does not have the function {}", function);
}

Value row_sums(Translator& t, Value x) {
  const std::int64_t size = t.b().type(x).shape.row_size();
  return x ? t.b().matmul(x, t.scope.reshaped(t.scope.constant(1, size), {1, size})) : x;
}

/// The name of the function that the step's first parameter chooses, or else that number.
std::string function_of(const Step& step, std::string_view (*name_of)(std::uint32_t)) {
  const std::string_view name = name_of(step.parameters[0]);
  return name.empty() ? std::to_string(step.parameters[0]) : std::string(name);
}

Result<Value> apply_gate(Translator& t, Value gate, Value up) {
  const std::string kind = function_of(*t.step, glu_name);
  const float limit = t.step->real(3);
  if (kind == "SWIGLU_OAI") return t.b().clamped_gated(gate, up, t.step->real(2), limit);
  KEEL_TRY(accept_only(t.step->parameters[2] == 0 && (t.step->parameters[3] == 0 || kind == "SWIGLU_CLAMP"),
                       fmt::format("the parameters 2 and 3 of the gated unit {}", kind)));
  if (kind == "SWIGLU_CLAMP") {
    gate = t.minimum(gate, limit);
    up = t.clamped(up, -limit, limit);
  }
  if (kind == "SWIGLU" || kind == "SWIGLU_CLAMP") return t.b().gated(gate, up, Activation::kSilu);
  if (kind == "GEGLU") return t.b().gated(gate, up, Activation::kGelu);
  KEEL_TRY(
      accept_only(kind == "REGLU" || kind == "GEGLU_ERF" || kind == "GEGLU_QUICK", "the gated unit " + kind));
  KEEL_ASSIGN(gate, apply(t,
                          kind == "REGLU"       ? "RELU"
                          : kind == "GEGLU_ERF" ? "GELU_ERF"
                                                : "GELU_QUICK",
                          gate));
  return t.b().mul(gate, up);
}

}  // namespace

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
  KEEL_ASSIGN(const Value x, like_result(t));
  return t.clamped(x, t.step->real(0), t.step->real(1));
}

Result<Value> unary(Translator& t) {
  KEEL_ASSIGN(const Value x, like_result(t));
  return apply(t, t.step->op == "UNARY" ? function_of(*t.step, unary_name) : std::string(t.step->op), x);
}

Result<Value> gated_unit(Translator& t) {
  const bool halves = !t.step->sources[1];
  std::array sizes = t.step->result.sizes;
  const std::int64_t size = sizes[0];
  if (halves) sizes[0] = 2 * size + t.sizes(0)[0] % 2;  // An odd row's last value is left out.
  KEEL_TRY(require_shapes(t.sizes(0) == sizes && (halves || t.sizes(1) == sizes)));
  KEEL_ASSIGN(Value gate, t.scope.floats(t.source(0)));
  KEEL_ASSIGN(Value up, halves ? gate : t.scope.floats(t.source(1)));
  if (halves) {
    const int axis = t.b().type(gate).shape.rank() - 1;
    const bool swapped = t.step->parameters[1] != 0;
    gate = t.b().slice(gate, axis, swapped ? size : 0, size);
    up = t.b().slice(up, axis, swapped ? 0 : size, size);
  }
  return apply_gate(t, gate, up);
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

Result<Value> l2_norm(Translator& t) {
  KEEL_ASSIGN(const Value x, like_result(t));
  const Value length = t.b().unary(row_sums(t, t.b().mul(x, x)), Unary::kSignedSqrt);
  return t.b().div(x, t.b().maximum(length, t.scope.constant(t.step->real(0))));
}

Result<Value> sum_rows(Translator& t) {
  const auto [size, rows, matrices, batches] = t.sizes(0);
  const bool sums_all = t.step->op == "SUM";
  KEEL_TRY(require_shapes(t.step->result.sizes ==
                          (sums_all ? Sizes{1, 1, 1, 1} : Sizes{1, rows, matrices, batches})));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(0)));
  const Value sums = row_sums(t, x);
  return sums_all ? row_sums(t, t.b().reshape(sums, {rows * matrices * batches})) : sums;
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
  t.write.holds_positions = true;
  return t.b().top_k(ascends ? t.b().scale(x, -1) : x, kept);
}

Result<Value> merge_streams(Translator& t) {
  const auto [size, streams, tokens, batches] = t.sizes(0);
  const std::uint32_t has_gates = t.step->parameters[1];
  KEEL_TRY(require_shapes(batches == 1 && has_gates <= 1 &&
                          t.step->result.sizes == Sizes{size, tokens, 1, 1} &&
                          t.sizes(1) == (has_gates != 0 ? t.sizes(0) : Sizes{streams, tokens, 1, 1})));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(0), {tokens, streams, size}));
  if (has_gates == 0) {
    KEEL_ASSIGN(const Value weights, t.scope.floats(t.source(1), {tokens, streams}));
    return t.b().scale(t.b().weighted_sum(x, weights), t.step->real(0));
  }
  KEEL_ASSIGN(const Value gates, t.scope.floats(t.source(1), {tokens, streams, size}));
  const Value weights =
      t.scope.reshaped(t.scope.constant(t.step->real(0), tokens * streams), {tokens, streams});
  return t.b().weighted_sum(t.b().mul(t.b().unary(gates, Unary::kSigmoid), x), weights);
}

Result<Value> add_to_streams(Translator& t) {
  KEEL_TRY(accept_only(!t.step->sources[3], "a matrix that mixes the streams"));
  const auto [size, streams, tokens, batches] = t.sizes(1);
  KEEL_TRY(require_shapes(batches == 1 && t.step->result.sizes == t.sizes(1) &&
                          t.sizes(0) == Sizes{size, tokens, 1, 1} &&
                          t.sizes(2) == Sizes{streams, tokens, 1, 1}));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(0), {1, tokens, 1, size}));
  KEEL_ASSIGN(const Value residual, t.scope.floats(t.source(1), {1, tokens, streams, size}));
  KEEL_ASSIGN(const Value weights, t.scope.floats(t.source(2), {1, tokens, streams, 1}));
  return t.b().add(t.b().mul(t.repeated(x, 2, streams), weights), residual);
}

}  // namespace keel::worker::ggml
