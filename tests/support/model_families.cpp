// The families with kinds of layers of their own. Each is made by rebuilding a Llama or a Qwen3.5.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "support/model_generator.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

constexpr std::pair<std::string_view, std::string_view> kArchitectureOfKind[] = {{"latent", "deepseek2"},
                                                                                 {"mamba", "granitehybrid"},
                                                                                 {"short_conv", "lfm2"},
                                                                                 {"sparse", "qwen4exp"},
                                                                                 {"shared_kv", "gemma4"}};

class Family {
 public:
  Family(const ModelSpec& spec, const std::string& base) : spec_(spec), hidden_(spec.hidden_size) {
    ModelSpec plain = spec;
    plain.architecture = base;
    ModelDraft old = generate_model(plain);
    draft.tensors = std::move(old.tensors);
    for (const auto& [key, value] : old.metadata.entries())
      draft.metadata.set(key.starts_with(base + ".") ? spec.architecture + key.substr(base.size()) : key,
                         value);
    draft.metadata.set("general.architecture", spec.architecture);
  }

  void make_latent() {
    set({{"attention.head_count_kv", 1},
         {"attention.key_length", 64},
         {"attention.value_length", 32},
         {"attention.key_length_mla", 48},
         {"attention.value_length_mla", 16},
         {"attention.q_lora_rank", 24},
         {"attention.kv_lora_rank", 32},
         {"rope.dimension_count", 32},
         {"leading_dense_block_count", 1},
         {"expert_count", 8},
         {"expert_used_count", 2},
         {"expert_feed_forward_length", 96},
         {"expert_shared_count", 1},
         {"expert_group_count", 4},
         {"expert_group_used_count", 2},
         {"expert_gating_func", 2}});
    for (std::int64_t layer = 0; layer < spec_.layers + (spec_.has_prediction_head ? 1 : 0); ++layer) {
      enter(layer);
      erase({"attn_q", "attn_k", "attn_v"});
      add_matrices({{"attn_q_a", {24, hidden_}},
                    {"attn_q_b", {spec_.heads * 48, 24}},
                    {"attn_kv_a_mqa", {64, hidden_}},
                    {"attn_k_b", {spec_.heads, 32, 16}},
                    {"attn_v_b", {spec_.heads, 16, 32}}});
      add_norms({"attn_q_a_norm"}, 24);
      add_norms({"attn_kv_a_norm"}, 32);
      if (layer == 0) continue;
      erase({"ffn_gate", "ffn_up", "ffn_down"});
      add_matrices({{"ffn_gate_inp", {8, hidden_}},
                    {"ffn_gate_exps", {8, 96, hidden_}},
                    {"ffn_up_exps", {8, 96, hidden_}},
                    {"ffn_down_exps", {8, hidden_, 96}},
                    {"ffn_gate_shexp", {96, hidden_}},
                    {"ffn_up_shexp", {96, hidden_}},
                    {"ffn_down_shexp", {hidden_, 96}}});
      add("exp_probs_b.bias", {8}, 0, 0.1F);
    }
  }

  /// Its state decays so slowly that a token still shows hundreds of tokens later.
  void make_mamba() {
    set({{"ssm.conv_kernel", 4},
         {"ssm.state_size", 8},
         {"ssm.group_count", 2},
         {"ssm.time_step_rank", 4},
         {"ssm.inner_size", 64}});
    replace_first_attention();
    add_matrices({{"ssm_in", {164, hidden_}}, {"ssm_conv1d", {96, 4}}, {"ssm_out", {hidden_, 64}}});
    add("ssm_conv1d.bias", {96}, 0, 0.1F);
    add("ssm_dt.bias", {4}, 0, 0.1F);
    add("ssm_a", {4, 1}, -0.01F, 0.005F);
    add("ssm_d", {4, 1}, 1, 0.1F);
    add("ssm_norm.weight", {2, 32}, 1, 0.1F);
  }

  void make_short_conv() {
    set({{"shortconv.l_cache", 3}});
    draft.tensor("output_norm.weight").name = "token_embd_norm.weight";
    replace_first_attention();
    add_matrices({{"shortconv.in_proj", {3 * hidden_, hidden_}},
                  {"shortconv.conv", {hidden_, 3}},
                  {"shortconv.out_proj", {hidden_, hidden_}}});
    enter(1);
    add_norms({"attn_q_norm", "attn_k_norm"}, hidden_ / spec_.heads);
  }

  /// A token sees 32 of the earlier tokens.
  void make_sparse() {
    set({{"hyper_connection.count", 2},
         {"hyper_connection.low_rank", 8},
         {"attention.indexer.head_count", 4},
         {"attention.indexer.key_length", 16},
         {"attention.indexer.top_k", 32},
         {"attention.compress_ratios", 4},
         {"ple.layers", 0},
         {"ple.ngram_size", 3},
         {"ple.heads_per_ngram", 1},
         {"ple.conv_kernel", 3},
         {"ple.eos_token_id", 'E'},
         {"embedding_length_per_layer_input", 16}});
    set_list("ple.layer_multipliers", {7919, 104729, 1299709});
    set_list("ple.head_offsets", {0, 101});
    set_list("ple.head_vocab_sizes", {101, 103});
    add("per_layer_token_embd.weight", {204, 16}, 0, 1);
    erase({"output_norm"});
    add_stream_gate("output_hc");
    for (std::int64_t layer = spec_.layers - 1; layer >= 0; --layer) {
      enter(layer);
      erase({"attn_norm", "post_attention_norm"});
      for (const std::string name : {"hc_attn", "hc_ffn"}) {
        add_stream_gate(name);
        add_matrices({{name + "_inject", {2, 2 * hidden_}}});
      }
      if ((layer + 1) % spec_.period != 0) continue;
      add_matrices({{"indexer.q_proj", {64, hidden_}}, {"indexer.k_proj", {16, hidden_}}});
      add_norms({"indexer.q_norm", "indexer.k_norm"}, 16);
    }
    add_matrices(
        {{"ple_key", {2 * hidden_, 32}}, {"ple_value", {hidden_, 32}}, {"ple_conv1d", {2 * hidden_, 3}}});
    add_norms({"ple_norm_key", "ple_norm_query", "ple_norm_conv"}, 2 * hidden_);
  }

  /// The second half of the layers reads the caches of the first.
  void make_shared_kv() {
    const std::int64_t head_size = hidden_ / spec_.heads;
    set({{"attention.key_length_swa", head_size},
         {"attention.shared_kv_layers", spec_.layers / 2},
         {"embedding_length_per_layer_input", 8}});
    add("rope_freqs.weight", {head_size / 2}, 2, 0.1F);
    add_matrices({{"per_layer_token_embd", {spec_.vocab_size, spec_.layers * 8}},
                  {"per_layer_model_proj", {spec_.layers * 8, hidden_}}});
    add_norms({"per_layer_proj_norm"}, 8);
    for (std::int64_t layer = 0; layer < spec_.layers; ++layer) {
      enter(layer);
      add_norms({"attn_q_norm", "attn_k_norm"}, head_size, 0.5F);
      add_norms({"post_attention_norm", "post_ffw_norm", "post_norm"}, hidden_);
      add_matrices({{"inp_gate", {8, hidden_}}, {"proj", {hidden_, 8}}});
    }
  }

  ModelDraft draft;

 private:
  void enter(std::int64_t layer) { prefix_ = fmt::format("blk.{}.", layer); }
  void set(const std::map<std::string, std::int64_t>& counts) {
    for (const auto& [key, count] : counts)
      draft.metadata.set(spec_.architecture + "." + key, static_cast<std::uint32_t>(count));
  }
  void set_list(const std::string& key, const std::vector<std::int32_t>& list) {
    draft.metadata.set(spec_.architecture + "." + key, list);
  }
  void add(const std::string& name, const Shape& shape, float mean, float spread) {
    draft.add_noise(spec_.seed, prefix_ + name, {DType::kF32, shape}, mean, spread);
  }
  void add_matrices(const std::map<std::string, Shape>& shapes) {
    for (const auto& [name, shape] : shapes)
      add(name + ".weight", shape, 0, 1 / std::sqrt(static_cast<float>(shape.row_size())));
  }
  void add_norms(std::initializer_list<std::string> names, std::int64_t size, float gain = 1) {
    for (const std::string& name : names) add(name + ".weight", {size}, gain, 0.1F);
  }
  void erase(std::initializer_list<std::string> names) {
    for (const std::string& name : names) draft.erase(prefix_ + name + ".weight");
  }
  void add_stream_gate(const std::string& name) {
    add_norms({name + "_norm"}, 2 * hidden_);
    add_matrices({{name + "_down", {8, 2 * hidden_}}, {name + "_up", {2 * hidden_, 8}}});
  }
  void replace_first_attention() {
    std::vector<std::int32_t> kv_heads(static_cast<std::size_t>(spec_.layers),
                                       static_cast<std::int32_t>(spec_.kv_heads));
    kv_heads[0] = 0;
    set_list("attention.head_count_kv", kv_heads);
    enter(0);
    erase({"attn_q", "attn_k", "attn_v", "attn_output"});
  }

  const ModelSpec& spec_;
  std::int64_t hidden_;
  std::string prefix_;
};

}  // namespace

ModelSpec spec_of_kind(std::string_view kind) {
  const bool has_state = kind.ends_with("hybrid") || kind == "all_recurrent";
  ModelSpec spec{.architecture = has_state ? "qwen35" : "llama",
                 .layers = kind == "shared_kv" ? 4 : 2,
                 .context_length = 4096,
                 .tied = false,
                 .window = kind.find("window") != std::string_view::npos || kind == "shared_kv" ? 100 : 0,
                 .period = kind.starts_with("all_") ? 3 : 2};
  for (const auto& [name, architecture] : kArchitectureOfKind) {
    if (name == kind) spec.architecture = architecture;
  }
  return spec;
}

std::vector<std::string> with_layer_kinds(std::vector<std::string> kinds) {
  if (!kThreadSanitized) kinds.insert(kinds.end(), std::begin(kLayerKinds), std::end(kLayerKinds));
  return kinds;
}

std::optional<ModelDraft> generate_family(const ModelSpec& spec) {
  const std::map<std::string, std::pair<std::string, void (Family::*)()>> recipes = {
      {"deepseek2", {"llama", &Family::make_latent}},
      {"granitehybrid", {"granite", &Family::make_mamba}},
      {"lfm2", {"llama", &Family::make_short_conv}},
      {"qwen4exp", {"qwen35", &Family::make_sparse}},
      {"gemma4", {"llama", &Family::make_shared_kv}}};
  const auto recipe = recipes.find(spec.architecture);
  if (recipe == recipes.end()) return std::nullopt;
  Family family(spec, recipe->second.first);
  (family.*recipe->second.second)();
  return std::move(family.draft);
}

}  // namespace keel::test
