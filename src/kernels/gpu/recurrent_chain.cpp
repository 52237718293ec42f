#include "kernels/gpu/recurrent_chain.h"

#include <algorithm>
#include <map>

#include "graph/mixers.h"
#include "kernels/gpu/walk.h"

namespace keel::gpu {
namespace {

const Node* peek_recurrence(const Walk& walk) {
  const Node* node = walk.peek(Op::kGatedDeltaRule);
  return node != nullptr ? node : walk.peek(Op::kSelectiveScan);
}

const Node* peek_unary(const Walk& walk, Unary function) {
  const Node* node = walk.peek(Op::kUnary);
  return node != nullptr && node->attributes.function == function ? node : nullptr;
}

bool are_alike(const Node& one, const Node& other) {
  return one.type == other.type && one.extent == other.extent;
}

/// Takes a convolution, its bias, SiLU and an RMS norm. Returns the last of them, or nothing.
Value take_source(Walk& walk, Source& source) {
  const Node* conv = walk.peek(Op::kCausalConv);
  // Nothing else may see the state, since it changes later than the graph says.
  if (conv == nullptr || !walk.is_steady(conv->inputs[0]) || !walk.is_steady(conv->inputs[1]) ||
      !walk.used_once(walk[conv->inputs[2]].layout.root))
    return {};
  source.x = conv->inputs[0];
  Value value = source.conv = walk.take();
  source.bias = walk.take_partner(Op::kAdd, value, {conv->type.shape[1], conv->type.shape[2]});
  const Node* activation = walk.peek_user(Op::kActivate, value);
  if (activation == nullptr || activation->attributes.activation != Activation::kSilu) return {};
  value = walk.take();
  const Node* norm = walk.peek_user(Op::kRmsNorm, value);
  return norm != nullptr && walk.is_steady(norm->inputs[1]) ? source.norm = walk.take() : value;
}

/// What a layer computes for a recurrence, besides its sources.
struct Gates {
  Value beta;
  Value step;
  Value log_decay;
};

std::optional<Gates> take_gates(Walk& walk, RecurrentChain& chain) {
  Gates gates;
  if (const Node* sigmoid = peek_unary(walk, Unary::kSigmoid)) {
    chain.betas = sigmoid->inputs[0];
    gates.beta = walk.take();
  }
  const Node* add = walk.peek(Op::kAdd);
  if (add == nullptr || add->type.shape.rank() != 2 || !are_alike(*add, walk[add->inputs[0]]))
    return std::nullopt;
  chain.decays = add->inputs[0];
  chain.step_bias = add->inputs[1];
  if (!chain.betas) chain.betas = chain.decays;
  const Value biased = walk.take();
  if (peek_unary(walk, Unary::kSoftplus) == nullptr || walk.peek_user(Op::kUnary, biased) == nullptr)
    return std::nullopt;
  gates.step = walk.take();
  const Node* mul = walk.peek(Op::kMul);
  if (mul == nullptr || mul->inputs[0] != gates.step) return std::nullopt;
  chain.rates = mul->inputs[1];
  gates.log_decay = walk.take();
  for (const Value vector : {chain.step_bias, chain.rates}) {
    if (walk[vector].type.shape != Shape{add->type.shape[1]} || walk[vector].extent ||
        !walk.is_steady(vector))
      return std::nullopt;
  }
  return walk.is_steady(chain.decays) && walk.is_steady(chain.betas) ? std::optional(gates) : std::nullopt;
}

/// Takes Mamba's sum of the result and the values times a factor for each head.
void take_skips(Walk& walk, RecurrentChain& chain, Value values) {
  const Node* mul = walk.peek(Op::kMul);
  if (mul == nullptr || mul->inputs[0] != values || !walk.is_steady(mul->inputs[1]) ||
      walk[mul->inputs[1]].extent || walk[mul->inputs[1]].type.shape != Shape{walk[values].type.shape[1], 1})
    return;
  Walk ahead = walk;
  const Value skipped = ahead.take();
  if (!ahead.used_once(skipped) || ahead.peek_partner(Op::kAdd, chain.last) != skipped) return;
  chain.skips = mul->inputs[1];
  chain.last = ahead.take();
  walk = ahead;
}

void take_norm_and_gate(Walk& walk, RecurrentChain& chain) {
  if (const Node* norm = walk.peek_user(Op::kRmsNorm, chain.last);
      norm != nullptr && walk.is_steady(norm->inputs[1]))
    chain.last = chain.norm = walk.take();
  const auto suits = [&](Value gates) {
    return walk.is_steady(gates) && are_alike(walk[gates], walk[chain.last]);
  };
  if (const Node* gated = walk.peek(Op::kGated)) {
    if (gated->inputs[1] != chain.last || !walk.used_once(chain.last) || !suits(gated->inputs[0])) return;
    chain.gates = gated->inputs[0];
    chain.gate_mode = gated->attributes.activation == Activation::kSilu ? kModeSilu : kModeGelu;
    chain.last = walk.take();
  } else if (const Node* sigmoid = peek_unary(walk, Unary::kSigmoid);
             sigmoid != nullptr && suits(sigmoid->inputs[0])) {
    const Value factor = walk.take();
    if (!walk.used_once(factor) || walk.peek_partner(Op::kMul, chain.last) != factor) return;
    chain.gates = sigmoid->inputs[0];
    chain.gate_mode = kModeSigmoid;
    chain.last = walk.take();
  }
}

std::optional<RecurrentChain> find_whole_layer(const LaunchListBuilder& builder) {
  Walk walk(builder);
  RecurrentChain chain;
  std::map<std::int32_t, Source> by_result;
  while (by_result.size() < chain.sources.size()) {
    Source source;
    const Value result = take_source(walk, source);
    if (!result) return std::nullopt;
    by_result[result.id] = source;
  }
  const std::optional<Gates> gates = take_gates(walk, chain);
  const Node* node = gates ? peek_recurrence(walk) : nullptr;
  if (node == nullptr) return std::nullopt;
  const bool is_scan = node->op == Op::kSelectiveScan;
  const Value beta = is_scan ? gates->step : gates->beta;
  if (node->inputs[3] != gates->log_decay || node->inputs[4] != beta || (is_scan && gates->beta) ||
      !walk.used_once(gates->log_decay) || builder.uses(gates->step) != (is_scan ? 2 : 1) ||
      (!is_scan && !walk.used_once(beta)))
    return std::nullopt;

  const RecurrenceRoles roles = roles_in(node->op);
  const std::array inputs = {node->inputs[roles.queries], node->inputs[1], node->inputs[roles.values]};
  chain.last = chain.recurrence = walk.take();
  take_skips(walk, chain, inputs[2]);
  const std::int64_t slots = walk[node->inputs[5]].type.shape[0];
  const std::int64_t taps = walk[walk[builder.current()].inputs[1]].type.shape[0];
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto found = by_result.find(inputs[i].id);
    if (found == by_result.end() || builder.uses(inputs[i]) != (i == 2 && chain.skips ? 2 : 1))
      return std::nullopt;
    chain.sources[i] = found->second;
    const Node& conv = walk[found->second.conv];
    if (conv.inputs[3] != node->inputs[6] || walk[conv.inputs[2]].type.shape[0] != slots ||
        walk[conv.inputs[1]].type.shape[0] != taps)
      return std::nullopt;
  }
  const auto& [queries, keys, values] = chain.sources;
  if (values.norm || !queries.norm != !keys.norm ||
      (keys.norm && walk[queries.norm].attributes != walk[keys.norm].attributes))
    return std::nullopt;
  take_norm_and_gate(walk, chain);
  return chain;
}

}  // namespace

std::optional<RecurrentChain> find_recurrence(const LaunchListBuilder& builder) {
  const Node* node = peek_recurrence(Walk(builder));
  if (node == nullptr) return find_whole_layer(builder);
  const RecurrenceRoles roles = roles_in(node->op);
  return RecurrentChain{
      .sources = {{{node->inputs[roles.queries]}, {node->inputs[1]}, {node->inputs[roles.values]}}},
      .decays = node->inputs[3],
      .betas = node->inputs[4],
      .recurrence = builder.current(),
      .last = builder.current()};
}

std::optional<ConvChain> find_conv(const LaunchListBuilder& builder) {
  Walk walk(builder);
  ConvChain chain;
  const Node* mul = walk.peek(Op::kMul);
  if (mul != nullptr) {
    const Value product = walk.take();
    const auto suits = [&](Value input) { return walk.is_steady(input) && are_alike(walk[input], *mul); };
    if (walk.peek_user(Op::kCausalConv, product) == nullptr || !std::ranges::all_of(mul->inputs, suits))
      return std::nullopt;
    chain.before = mul->inputs[1];
  }
  const Node* conv = walk.peek(Op::kCausalConv);
  if (conv == nullptr) return std::nullopt;
  chain.x = (mul != nullptr ? mul : conv)->inputs[0];
  chain.last = chain.conv = walk.take();
  if (const Value after = walk.peek_partner(Op::kMul, chain.last);
      after && walk.is_steady(after) && are_alike(walk[after], *conv)) {
    chain.after = after;
    chain.last = walk.take();
  }
  return chain;
}

}  // namespace keel::gpu
