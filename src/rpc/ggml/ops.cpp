#include "rpc/ggml/ops.h"

#include <algorithm>

#include "base/byte_order.h"
#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

struct Rule {
  std::string_view op;
  std::size_t sources;  ///< Those that must be there.
  std::size_t most_sources;
  Result<Value> (*translate)(Translator&);
};

constexpr auto kRules = std::to_array<Rule>({
    {"DUP", 1, 1, copy},
    {"CONT", 1, 1, copy},
    {"CPY", 1, 2, copy},
    {"ADD", 2, 2, binary},
    {"SUB", 2, 2, binary},
    {"MUL", 2, 2, binary},
    {"DIV", 2, 2, binary},
    {"SCALE", 1, 1, scale},
    {"CLAMP", 1, 1, clamp},
    {"UNARY", 1, 1, unary},
    {"GLU", 1, 2, gated_unit},
    {"NORM", 1, 1, norm},
    {"RMS_NORM", 1, 1, norm},
    {"SUM_ROWS", 1, 1, sum_rows},
    {"ARGSORT", 1, 1, sort_rows},
    {"TOP_K", 1, 1, sort_rows},
    {"ROPE", 2, 3, rope},
    {"MUL_MAT", 2, 2, multiply},
    {"MUL_MAT_ID", 3, 3, multiply_experts},
    {"GET_ROWS", 2, 2, get_rows},
    {"SET_ROWS", 2, 3, set_rows},
    {"SOFT_MAX", 1, 3, soft_max},
    {"FLASH_ATTN_EXT", 3, 5, flash_attention},
});

Status add_step(Translator& t) {
  const Step& step = *t.step;
  const Rule& rule = *std::ranges::find(kRules, step.op, &Rule::op);
  for (std::size_t i = 0; i < step.sources.size(); ++i)
    KEEL_TRY(require_that(step.sources[i] ? i < rule.most_sources : i >= rule.sources,
                          "it has the wrong sources"));
  const DType dtype = step.result.dtype();
  const bool quantizes = step.op == "CPY" && dtype == DType::kQ8_0;
  const bool is_state = rule.translate == set_rows || quantizes;
  KEEL_TRY(accept_only(step.result.type != Layout::kI64 && (!is_quantized(dtype) || is_state),
                       "results of this type"));
  if (!is_state) KEEL_TRY(t.scope.check_writable(step.result));

  t.write = {.layout = step.result, .is_state = is_state};
  KEEL_ASSIGN(Value value, quantizes ? quantize_rows(t) : rule.translate(t));
  if (!t.write.norm) {
    if (value && t.b().type(value).dtype != dtype) value = t.b().cast(value, dtype);
    if (!value) return t.b().build({}).status();
    KEEL_TRY(require_that(t.b().type(value).shape.element_count() == step.result.count(),
                          "the result has the wrong size"));
    t.write.value = value;
  }
  t.scope.write(t.write);
  return {};
}

}  // namespace

Value Translator::indices(const std::string& name, std::int64_t count,
                          const std::function<std::int64_t(std::int64_t)>& index_of) {
  const auto fill = [=](Memory& /*memory*/, std::byte* values) {
    for (std::int64_t i = 0; i < count; ++i) store(values + 4 * i, static_cast<std::int32_t>(index_of(i)));
    return Status();
  };
  return scope.input(fmt::format("{} of {}", count, name), {{DType::kI32, {count}}, fill, true});
}

Value Translator::repeated(Value value, int axis, std::int64_t size) {
  const std::int64_t period = b().type(value).shape[axis];
  if (!value || period == size) return value;
  std::array order = {0, 1, 2, 3};
  std::swap(order[0], order.at(axis));
  const Value rounds =
      indices(fmt::format("modulo {}", period), size, [=](std::int64_t i) { return i % period; });
  return b().permute(b().gather_rows(b().permute(value, order), rounds), order);
}

bool is_accepted(std::string_view op) { return std::ranges::find(kRules, op, &Rule::op) != kRules.end(); }

Result<Translation> translate(const Description& description, std::size_t first, Masks masks) {
  const std::vector<Step>& steps = description.steps();
  Translator translator{description, nullptr, masks, Scope(description)};
  std::size_t next = first;
  while (next < steps.size()) {
    translator.step = &steps[next];
    const Status added = add_step(translator);
    if (added.code() == kNeedsMemory && next > first) break;
    if (!added.ok()) return description.blame(steps[next], added);
    if (!steps[next++].result.is_dense()) break;
  }
  return std::move(translator.scope).finish(next);
}

}  // namespace keel::worker::ggml
