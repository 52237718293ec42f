#include "rpc/ggml/ops.h"

#include <algorithm>

#include "rpc/ggml/host_ops.h"
#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

struct Rule {
  std::string_view op;
  std::size_t sources;  ///< Those that must be there.
  std::size_t most_sources;
  std::uint16_t parameters;                 ///< Bit i is set if Keel knows what parameter i means.
  Result<Value> (*translate)(Translator&);  ///< Null if the op always runs on the host.
  std::uint8_t first_major = 0;             ///< Earlier dialects have given it other meanings.
};

constexpr auto kRules = std::to_array<Rule>({
    {"DUP", 1, 1, 0, copy},
    {"CONT", 1, 1, 0, copy},
    {"CPY", 1, 2, 0, copy},
    {"FILL", 1, 1, 0b1, fill},
    {"ARANGE", 0, 0, 0b111, count_up},
    {"CONCAT", 2, 2, 0b1, concat},
    {"REPEAT", 1, 1, 0, repeat},
    {"PAD", 1, 1, 0xFF, pad},
    {"ADD", 2, 2, 0, binary},
    {"SUB", 2, 2, 0, binary},
    {"MUL", 2, 2, 0, binary},
    {"DIV", 2, 2, 0, binary},
    {"SCALE", 1, 1, 0b11, scale},
    {"CLAMP", 1, 1, 0b11, clamp},
    {"SQR", 1, 1, 0, unary},
    {"SQRT", 1, 1, 0, nullptr},
    {"LOG", 1, 1, 0, nullptr},
    {"UNARY", 1, 1, 0b1, unary},
    {"GLU", 1, 2, 0b1111, gated_unit},
    {"NORM", 1, 1, 0b1, norm},
    {"RMS_NORM", 1, 1, 0b1, norm},
    {"L2_NORM", 1, 1, 0b1, l2_norm},
    {"SUM", 1, 1, 0, sum_rows},
    {"SUM_ROWS", 1, 1, 0, sum_rows},
    {"CUMSUM", 1, 1, 0, nullptr},
    {"ARGMAX", 1, 1, 0, nullptr},
    {"ARGSORT", 1, 1, 0b1, sort_rows},
    {"TOP_K", 1, 1, 0, sort_rows},
    {"ROPE", 2, 3, 0xFFFE, rope},
    {"MUL_MAT", 2, 2, 0b1011, multiply},
    {"MUL_MAT_ID", 3, 3, 0b1001, multiply_experts},
    {"ADD_ID", 3, 3, 0, add_expert_biases},
    {"GET_ROWS", 2, 2, 0, get_rows},
    {"SET_ROWS", 2, 3, 0, nullptr},
    {"SOFT_MAX", 1, 3, 0b11, soft_max},
    {"FLASH_ATTN_EXT", 3, 6, 0b11111, flash_attention},
    {"LIGHTNING_INDEXER", 4, 4, 0, score_keys, 10},
    {"TOP_K_MASK", 2, 5, 0, nullptr},
    {"SSM_CONV", 2, 2, 0, convolve},
    {"SSM_SCAN", 7, 7, 0b1, selective_scan, 10},
    {"GATED_DELTA_NET", 6, 6, 0b1, gated_delta_net, 10},
    {"DSV4_HC_PRE", 2, 2, 0b11, merge_streams, 10},
    {"DSV4_HC_POST", 3, 4, 0, add_to_streams, 10},
});

const Rule* rule_for(std::string_view op) {
  const auto* const found = std::ranges::find(kRules, op, &Rule::op);
  return found != kRules.end() ? found : nullptr;
}

Status add_step(Translator& t) {
  const Step& step = *t.step;
  if (step.cache) return update_cache(t);
  const DType dtype = step.result.dtype();
  KEEL_TRY(accept_only(is_float(dtype) || dtype == DType::kI32, "results of this type"));
  KEEL_TRY(t.scope.check_writable(step.result));

  t.write = {.layout = step.result};
  KEEL_ASSIGN(Value value, rule_for(step.op)->translate(t));
  if (!t.write.norm && !t.write.transposed) {
    if (value && t.b().type(value).dtype != dtype) value = t.b().cast(value, dtype);
    if (!value) return t.b().build({}).status();
    KEEL_TRY(require_that(t.b().type(value).shape.element_count() == t.write.layout.count(),
                          "the result has the wrong size"));
    t.write.value = value;
  }
  t.scope.write(t.write);
  return {};
}

}  // namespace

bool is_accepted(std::string_view op, const Dialect& dialect) {
  const Rule* rule = rule_for(op);
  return rule != nullptr && dialect.major >= rule->first_major;
}

Status check_arguments(const Step& step) {
  const Rule& rule = *rule_for(step.op);
  for (std::size_t i = 0; i < step.sources.size(); ++i) {
    if (!step.sources[i] && i < rule.sources) return error(kInvalid, "its source {} is missing", i);
    if (step.sources[i] && i >= rule.most_sources)
      return error(StatusCode::kUnsupported, "Keel does not know its source {}", i);
  }
  for (std::size_t i = 0; i < step.parameters.size(); ++i) {
    if (step.parameters[i] != 0 && (rule.parameters >> i & 1) == 0)
      return error(StatusCode::kUnsupported, "Keel does not know its parameter {}, which is {}", i,
                   step.parameters[i]);
  }
  return {};
}

Result<Translation> translate(const Description& description, std::size_t first, const Memory& memory,
                              const Target& target) {
  const std::vector<Step>& steps = description.steps();
  Translator translator{description, nullptr, target.assumptions, Scope(description, memory)};
  const auto needs_cpu = [&](const Step& step) {
    return demanded_bits(description, step) > target.matmul_bits;
  };
  translator.looks_ahead = !needs_cpu(steps[first]);
  std::size_t next = first;
  while (next < steps.size() && !runs_on_host(steps[next]) &&
         needs_cpu(steps[next]) == needs_cpu(steps[first])) {
    translator.step = &steps[next];
    const Status added = add_step(translator);
    if (added.code() == kNeedsMemory && next > first) break;
    if (!added.ok()) return description.blame(steps[next], added);
    const Step& done = steps[next++];
    if (!done.cache && !done.result.is_dense()) break;
  }
  KEEL_ASSIGN(Translation translation, std::move(translator.scope).finish(next));
  translation.needs_cpu = needs_cpu(steps[first]);
  return translation;
}

}  // namespace keel::worker::ggml
