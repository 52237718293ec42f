#include "models/layers/transformer.h"

#include <algorithm>

#include "base/errors.h"
#include "models/layers/rope.h"
#include "models/variants.h"

namespace keel::models {
namespace {

/// ggml does not record outer axes of size 1.
bool same_sizes(const Shape& a, const Shape& b) {
  const auto start = [](const Shape& shape) {
    return std::find_if(shape.begin(), shape.end(), [](std::int64_t size) { return size != 1; });
  };
  return std::equal(start(a), a.end(), start(b), b.end());
}

}  // namespace

Transformer::Transformer(const formats::ModelFile& file, const Hyperparameters& model,
                         const Capacity& capacity)
    : file_(file), model_(model), capacity_(capacity) {
  const Extent tokens = graph_.extent(capacity.tokens);
  const Extent outputs = graph_.extent(capacity.outputs);
  tokens_ = graph_.input("tokens", {DType::kI32, {capacity.tokens}}, tokens);
  positions_ = graph_.input("positions", {DType::kI32, {capacity.tokens}}, tokens);
  slots_ = graph_.input("slots", {DType::kI32, {capacity.tokens}}, tokens);
  ranges_ = graph_.input("ranges", {DType::kI32, {capacity.tokens, 2}}, tokens);
  output_rows_ = graph_.input("output_rows", {DType::kI32, {capacity.outputs}}, outputs);
  if (model.window.size > 0)
    window_ranges_ = graph_.input("window_ranges", {DType::kI32, {capacity.tokens, 2}}, tokens);
  if (!model.rope.frequencies.empty()) declare_frequencies();
}

void Transformer::declare_frequencies() {
  const Shape pairs = {std::ssize(model_.rope.frequencies)};
  const bool has_two_sets = has(kLongRopeFactors) || has(kShortRopeFactors);
  for (const std::string_view factors : {kRopeFactors, kShortRopeFactors, kLongRopeFactors}) {
    const bool is_used = factors == kRopeFactors ? !has_two_sets && has(factors) : has_two_sets;
    if (is_used && status_.ok()) status_ = claim(std::string(factors), pairs).status();
  }
  const bool is_long = has_two_sets && capacity_.length > model_.rope.short_context;
  frequencies_ = graph_.weight(is_long ? kLongRopeFrequencies : kRopeFrequencies, {DType::kF32, pairs});
  if (model_.window.size > 0 && !model_.window.frequencies.empty())
    window_frequencies_ = graph_.weight(kWindowRopeFrequencies, {DType::kF32, pairs});
}

Result<DType> Transformer::claim(const std::string& name, const Shape& shape) {
  const formats::TensorInfo* tensor = file_.find(name);
  if (tensor == nullptr) {
    return error(StatusCode::kBadData, "tensor {} is missing. {}", name, formats::kUseAnotherConversion);
  }
  if (!same_sizes(tensor->shape, shape)) {
    return error(StatusCode::kBadData,
                 "tensor {} has the wrong shape: {}, where the model's settings call for {}. {}", name,
                 to_string(tensor->shape), to_string(shape), formats::kUseAnotherConversion);
  }
  KEEL_ASSIGN(const TensorType type, tensor->type());
  if (type.dtype == DType::kI32) {
    return error(StatusCode::kUnsupported, "tensor {} has type I32, which no weight can have. {}", name,
                 formats::kUseAnotherConversion);
  }
  claimed_.insert(tensor);
  return type.dtype;
}

Value Transformer::weight(std::string_view name, const Shape& shape) {
  // A size of 0 comes from "no value", and must not hide the builder's failure behind a wrong shape.
  if (!status_.ok() || shape.row_size() == 0) return {};
  const Result<DType> dtype = claim(full(name), shape);
  status_ = dtype.status();
  if (!dtype.ok()) return {};
  return graph_.weight(full(name), {shape.rank() == 1 ? DType::kF32 : *dtype, shape});
}

Value Transformer::multiply(Value x, const std::string& name, std::int64_t width) {
  return named(graph_.matmul(x, weight(name + ".weight", {width, graph_.type(x).shape.row_size()})), name);
}

Value Transformer::add_bias(Value x, const std::string& name) {
  if (!biases_required_ && !has(name + ".bias")) return x;
  return named(graph_.add(x, weight(name + ".bias", {graph_.type(x).shape.row_size()})), name + "_biased");
}

Value Transformer::project(Value x, const std::string& name, std::int64_t width) {
  return add_bias(multiply(x, name, width), name);
}

Value Transformer::scaled(Value x, float factor) { return factor == 1 ? x : graph_.scale(x, factor); }

Value Transformer::add_branch(Value x, Value branch, std::string_view norm, std::string_view name) {
  if (!norm.empty()) branch = rms_norm(branch, norm);
  return named(graph_.add(x, scaled(branch, model_.residual_scale)), name);
}

Value Transformer::embed_tokens() {
  token_embedding_ = weight("token_embd.weight", {model_.vocab_size, model_.hidden_size});
  return named(scaled(graph_.gather_rows(token_embedding_, tokens_), model_.embedding_scale), "embedding");
}

Value Transformer::add_learned_positions(Value x) {
  const Value table = weight("position_embd.weight", {model_.context_length, model_.hidden_size});
  return graph_.add(x, named(graph_.gather_rows(table, positions_), "position_embd"));
}

bool Transformer::next_layer() {
  const bool entered = status_.ok() && ++layer_ < model_.layers;
  prefix_ = entered ? fmt::format("blk.{}.", layer_) : "";
  return entered;
}

Value Transformer::rms_norm(Value x, std::string_view name) {
  const Value gain = weight(std::string(name) + ".weight", {graph_.type(x).shape.row_size()});
  return named(graph_.rms_norm(x, gain, model_.norm_epsilon), name);
}

Value Transformer::layer_norm(Value x, std::string_view name) {
  const Value gain = weight(std::string(name) + ".weight", {model_.hidden_size});
  const Value bias = weight(std::string(name) + ".bias", {model_.hidden_size});
  return named(graph_.layer_norm(x, gain, bias, model_.norm_epsilon), name);
}

Transformer::Qkv Transformer::project_qkv(Value x) {
  const std::int64_t q_width = model_.heads * model_.head_size;
  const std::int64_t kv_width = model_.kv_heads * model_.head_size;
  Qkv rows;
  if (has("attn_qkv.weight")) {
    const Value all = project(x, "attn_qkv", q_width + 2 * kv_width);
    rows = {graph_.slice(all, 1, 0, q_width), graph_.slice(all, 1, q_width, kv_width),
            graph_.slice(all, 1, q_width + kv_width, kv_width)};
  } else {
    // Consecutive products of one value let a backend prepare that value once.
    rows = {multiply(x, "attn_q", q_width), multiply(x, "attn_k", kv_width), multiply(x, "attn_v", kv_width)};
    rows = {add_bias(rows.q, "attn_q"), add_bias(rows.k, "attn_k"), add_bias(rows.v, "attn_v")};
  }
  const auto split = [&](Value value, std::int64_t heads) {
    return graph_.reshape(value, {capacity_.tokens, heads, model_.head_size});
  };
  return {split(rows.q, model_.heads), split(rows.k, model_.kv_heads), split(rows.v, model_.kv_heads)};
}

Transformer::Qkv Transformer::norm_heads(const Qkv& heads) {
  return {rms_norm(heads.q, "attn_q_norm"), rms_norm(heads.k, "attn_k_norm"), heads.v};
}

Transformer::Qkv Transformer::rotate(const Qkv& heads) {
  if (model_.rope.frequencies.empty()) return heads;
  const bool has_own = window_frequencies_ && model_.window.covers(layer_);
  const auto turn = [&](Value x, std::string_view name) {
    return named(graph_.rope(x, positions_, has_own ? window_frequencies_ : frequencies_, model_.rope.pairing,
                             has_own ? 1 : model_.rope.magnitude),
                 name);
  };
  return {turn(heads.q, "q_rope"), turn(heads.k, "k_rope"), heads.v};
}

Value Transformer::store_in_cache(Value rows, DType dtype, std::string_view name) {
  const TensorType type{dtype, {capacity_.cache_slots, model_.kv_heads, model_.head_size}};
  const Value cache = graph_.state(full(name) + "_cache", type);
  return graph_.name(graph_.scatter_rows(cache, slots_, rows), full(name) + "_store");
}

Value Transformer::add_attention(Value x, const Qkv& heads, Value sinks) {
  const Value keys = store_in_cache(heads.k, capacity_.key_type, "k");
  const Value values = store_in_cache(heads.v, capacity_.value_type, "v");
  const Value ranges = model_.window.covers(layer_) ? window_ranges_ : ranges_;
  Value mixed = named(sinks ? graph_.attention(heads.q, keys, values, ranges, sinks, model_.attention_scale)
                            : graph_.attention(heads.q, keys, values, ranges, model_.attention_scale),
                      "attn");
  mixed = graph_.reshape(mixed, {capacity_.tokens, model_.heads * model_.head_size});
  if (layer_ + 1 == model_.layers) {
    mixed = named(graph_.gather_rows(mixed, output_rows_), "attn_wanted");
    x = named(graph_.gather_rows(x, output_rows_), "residual_wanted");
  }
  return add_branch(x, project(mixed, "attn_output", model_.hidden_size), attention_branch_norm_, "attn_out");
}

Value Transformer::add_gated_ffn(Value x, Value normed, Activation activation) {
  if (model_.experts.count > 0) {
    return add_experts(x, normed, [=](GraphBuilder& graph, Value gate, Value up) {
      return graph.gated(gate, up, activation);
    });
  }
  const std::int64_t width = model_.ffn_size;
  Value gate;
  Value up;
  if (gate_is_fused_) {
    const Value both = project(normed, "ffn_up", 2 * width);
    gate = graph_.slice(both, 1, 0, width);
    up = graph_.slice(both, 1, width, width);
  } else {
    gate = multiply(normed, "ffn_gate", width);
    up = multiply(normed, "ffn_up", width);
    gate = add_bias(gate, "ffn_gate");
    up = add_bias(up, "ffn_up");
  }
  const Value hidden = named(graph_.gated(gate, up, activation), "ffn_act");
  return add_branch(x, project(hidden, "ffn_down", model_.hidden_size), ffn_branch_norm_, "ffn_out");
}

Value Transformer::add_ffn(Value x, Value normed, Activation activation) {
  const Value hidden =
      named(graph_.activate(project(normed, "ffn_up", model_.ffn_size), activation), "ffn_act");
  return add_branch(x, project(hidden, "ffn_down", model_.hidden_size), ffn_branch_norm_, "ffn_out");
}

Value Transformer::logits(Value normed) {
  const Value head = has("output.weight") ? weight("output.weight", {model_.vocab_size, model_.hidden_size})
                                          : token_embedding_;
  // Scaling before the product touches `hidden_size` values per row, not `vocab_size`.
  Value logits = named(graph_.matmul(scaled(normed, model_.logit_scale), head), "logits");
  if (has("output.bias")) logits = add_bias(logits, "output");
  return model_.logit_cap > 0 ? named(graph_.soft_cap(logits, model_.logit_cap), "logits_capped") : logits;
}

Result<Graph> Transformer::finish(Value output) {
  KEEL_TRY(status_);
  KEEL_ASSIGN(Graph graph, graph_.build({output}));
  for (const formats::TensorInfo& tensor : file_.tensors()) {
    if (claimed_.contains(&tensor) || is_of_other_modality(tensor.name)) continue;
    return error(
        StatusCode::kUnsupported,
        "a {} model of {} layers has no use for tensor {} (unused: {} of {}), and leaving it out could "
        "change the answer. This is a variant that Keel does not run; choose another model.",
        model_.architecture, model_.layers, printable(tensor.name), file_.tensors().size() - claimed_.size(),
        file_.tensors().size());
  }
  return graph;
}

}  // namespace keel::models
