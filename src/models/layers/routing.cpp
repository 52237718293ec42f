#include "models/layers/routing.h"

#include "base/errors.h"
#include "models/layers/decoder.h"

namespace keel::models {
namespace {

// GGUF's numbers for the scoring.
constexpr std::int64_t kSoftmaxGating = 1;
constexpr std::int64_t kSigmoidGating = 2;

/// [tokens, used, 1]
Value scores_of(ModelBuilder& b, Value scores, Value experts) {
  const Shape shape = b.shape(scores);
  return b.graph().gather_within(b.graph().reshape(scores, {shape[0], shape[1], 1}), experts);
}

Routing route_by_softmax(ModelBuilder& b, const ExpertsSpec& spec, Value scores) {
  GraphBuilder& graph = b.graph();
  const Value chosen = b.named(graph.top_k(scores, spec.used), "experts");
  if (!spec.normalize_routing_weights) scores = graph.softmax(scores);
  const Value weights = graph.reshape(scores_of(b, scores, chosen), b.shape(chosen));
  return {chosen,
          spec.normalize_routing_weights ? b.named(graph.softmax(weights), "expert_shares") : weights};
}

Routing route_by_sigmoid(ModelBuilder& b, const ExpertsSpec& spec, Value logits) {
  GraphBuilder& graph = b.graph();
  const Shape shape = b.shape(logits);
  const Value scores = graph.unary(logits, Unary::kSigmoid);
  Value merits =
      b.has("exp_probs_b.bias") ? graph.add(scores, b.weight("exp_probs_b.bias", {spec.count})) : scores;
  if (spec.used_groups < spec.groups) {
    merits = graph.reshape(merits, {shape[0], spec.groups, spec.count / spec.groups});
    merits = graph.reshape(graph.keep_top_groups(merits, static_cast<std::int32_t>(spec.used_groups)), shape);
  }
  const Value chosen = b.named(graph.top_k(merits, spec.used), "experts");
  const Value picked = scores_of(b, scores, chosen);
  const Value weights = graph.reshape(picked, b.shape(chosen));
  if (!spec.normalize_routing_weights) return {chosen, weights};
  const Value ones =
      b.input_by_position(fmt::format("{} ones", spec.used), spec.used,
                          [](std::int32_t /*position*/, std::int32_t /*slot*/) { return 1.0F; });
  const Value sum = graph.add(graph.weighted_sum(picked, ones), b.constant({1}, spec.sum_epsilon));
  return {chosen, b.named(graph.div(weights, sum), "expert_shares")};
}

void read_groups(Settings& keys, ExpertsSpec& spec) {
  constexpr std::string_view kGroups = "expert_group_count";
  constexpr std::string_view kUsed = "expert_group_used_count";
  spec.groups = keys.count_or(kGroups, 1);
  spec.used_groups = keys.count_or(kUsed, spec.groups);
  keys.require(spec.used_groups <= spec.groups, kUsed,
               fmt::format("must be at most the {} groups", spec.groups));
  if (spec.used_groups >= spec.groups) return;
  keys.refuse(spec.scoring != Scoring::kSigmoid, kGroups, "groups of experts that are scored by a softmax");
  keys.require(spec.count % spec.groups == 0 && spec.count >= 2 * spec.groups, kGroups,
               fmt::format("must divide the {} experts into groups of 2 or more", spec.count));
  keys.require(spec.used_groups * (spec.count / spec.groups) >= spec.used, kUsed,
               fmt::format("those groups must hold the {} experts that a token uses", spec.used));
}

}  // namespace

Routing route(ModelBuilder& b, const ExpertsSpec& spec, Value x) {
  const Value logits = b.linear(x, "ffn_gate_inp", spec.count);
  Routing routing = spec.scoring == Scoring::kSigmoid ? route_by_sigmoid(b, spec, logits)
                                                      : route_by_softmax(b, spec, logits);
  if (spec.routing_scale != 1) routing.weights = b.graph().scale(routing.weights, spec.routing_scale);
  return routing;
}

void configure_routing(Settings& keys, ModelSpec& model, ExpertsSpec usual) {
  ExpertsSpec spec = usual;
  const std::int64_t dense_layers = keys.count_or("leading_dense_block_count", 0);
  const std::int64_t gating = keys.count_or(
      "expert_gating_func", usual.scoring == Scoring::kSigmoid ? kSigmoidGating : kSoftmaxGating);
  keys.refuse(gating > kSigmoidGating, "expert_gating_func", "that scoring of experts");
  spec.scoring = gating == kSigmoidGating ? Scoring::kSigmoid : Scoring::kSoftmax;
  spec.normalize_routing_weights = keys.flag("expert_weights_norm", usual.normalize_routing_weights);
  spec.routing_scale = keys.nonzero("expert_weights_scale", 1);
  if (dense_layers >= std::ssize(model.layers) && keys.count_or("expert_count", 0) == 0) return;

  spec.count = keys.count("expert_count");
  spec.used = keys.count("expert_used_count");
  keys.require(spec.used <= spec.count, "expert_used_count",
               fmt::format("must be at most the {} experts", spec.count));
  spec.size = keys.count("expert_feed_forward_length");
  spec.shared_size =
      keys.count_or("expert_shared_feed_forward_length", spec.size * keys.count_or("expert_shared_count", 0));
  read_groups(keys, spec);
  for (std::int64_t number = dense_layers; number < std::ssize(model.layers); ++number) {
    if (model.layers[number].find<DenseSpec>() != nullptr) model.layers[number].ffn = spec;
  }
}

void import_sigmoid_scoring(Settings& config, std::string_view bias_key, bool has_bias, ImportedConfig& out) {
  config.refuse(config.text("scoring_func", "sigmoid") != "sigmoid", "scoring_func",
                "that scoring for this architecture");
  out.set_count("expert_gating_func", kSigmoidGating);
  out.optional_tensors.push_back({"exp_probs_b.bias", "ffn_gate_inp.weight", bias_key, has_bias});
}

void import_routing(Settings& config, ImportedConfig& out) {
  import_experts(config, "n_routed_experts", out);
  import_sigmoid_scoring(config, "model_type", true, out);
  out.set_count("expert_feed_forward_length", config.count("moe_intermediate_size"));
  out.set_count("expert_shared_count",
                config.has("n_shared_experts") ? config.count_or("n_shared_experts", 0) : 1);
  out.set_count("expert_group_count", config.count("n_group", 1));
  out.set_count("expert_group_used_count", config.count("topk_group", 1));
  out.set("expert_weights_scale", config.positive("routed_scaling_factor", 1));
  out.set("expert_weights_norm", config.flag("norm_topk_prob", true));
}

}  // namespace keel::models
