#include <algorithm>

#include "base/checked.h"
#include "base/errors.h"
#include "formats/assembled.h"
#include "models/arch/qwen.h"
#include "models/layers/delta_net.h"
#include "models/layers/indexer.h"
#include "models/layers/ngrams.h"
#include "models/layers/streams.h"

// Qwen3.5's layers with several residual streams, sparse attention, and a table of n-grams.

namespace keel::models {
namespace {

constexpr std::string_view kQwen4ModelTypes[] = {"qwen4_moe", "qwen4_moe_text", "qwen4_exp",
                                                 "qwen4_exp_text"};
constexpr std::string_view kQwen4DenseModelTypes[] = {"qwen4", "qwen4_text"};
constexpr std::string_view kRatiosKey = "attention.compress_ratios";
/// Keel's own key. Without it the gate is a sigmoid, as llama.cpp always has it.
constexpr std::string_view kOutputGateKey = "ssm.output_gate";

constexpr HfModule kQwen4Modules[] = {
    {"attn_hyper_connection.hc_norm", "hc_attn_norm", HfModule::Change::kAddOne},
    {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down"},
    {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up"},
    {"attn_hyper_connection.block_inject_weight", "hc_attn_inject"},
    {"mlp_hyper_connection.hc_norm", "hc_ffn_norm", HfModule::Change::kAddOne},
    {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down"},
    {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up"},
    {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject"},
    {"hyper_connection_mixer.hc_norm", "output_hc_norm", HfModule::Change::kAddOne},
    {"hyper_connection_mixer.input_mix_weight_down", "output_hc_down"},
    {"hyper_connection_mixer.input_mix_weight_up", "output_hc_up"},
    {"self_attn.indexer.index_qk_proj", "indexer.qk_proj"},
    {"self_attn.indexer.q_layernorm", "indexer.q_norm", HfModule::Change::kAddOne},
    {"self_attn.indexer.k_layernorm", "indexer.k_norm", HfModule::Change::kAddOne},
    {"ple.key_proj", "ple_key"},
    {"ple.value_proj", "ple_value"},
    {"ple.norm_key", "ple_norm_key", HfModule::Change::kAddOne},
    {"ple.norm_query", "ple_norm_query", HfModule::Change::kAddOne},
    {"ple.norm_conv", "ple_norm_conv", HfModule::Change::kAddOne},
    {"ple.conv1d", "ple_conv1d", HfModule::Change::kConvolution},
    {"ple.ple_embedding.ngram_embedding", "per_layer_token_embd"},
    {"ple.ple_embedding.ngram_embedding.shard_#", "per_layer_token_embd", HfModule::Change::kShards},
    {"ple.ple_embedding.layer_multipliers", "ple.layer_multipliers", HfModule::Change::kSetting},
    {"ple.ple_embedding.ngram_heads_offsets", "ple.head_offsets", HfModule::Change::kSetting},
    {"ple.ple_embedding.ngram_heads_vocab_sizes", "ple.head_vocab_sizes", HfModule::Change::kSetting},
};
constexpr HfDefault kQwen4Defaults[] = {{"max_position_embeddings", 32768},
                                        {"head_dim", 256},
                                        {"num_key_value_heads", 2},
                                        {"num_experts", 512},
                                        {"num_experts_per_tok", 10}};

/// The table belongs to no layer in GGUF, and the indexer has two matrices there.
Status rearrange_qwen4(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  constexpr std::string_view kTable = "per_layer_token_embd.weight";
  constexpr std::string_view kMerged = "qk_proj.weight";
  const auto* attention = model.first<AttentionSpec>();
  const IndexerSpec indexer =
      attention != nullptr ? attention->indexer.value_or(IndexerSpec()) : IndexerSpec();
  const std::int64_t query_rows = indexer.heads * indexer.head_size;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].name.ends_with(kTable)) tensors[i].name = kTable;
    if (!tensors[i].name.ends_with(kMerged) || tensors[i].shape[0] != query_rows + indexer.head_size)
      continue;
    const formats::TensorInfo merged = tensors[i];
    const std::string start = merged.name.substr(0, merged.name.size() - kMerged.size());
    KEEL_ASSIGN(tensors[i], formats::pick_rows(merged, {{0, query_rows}}));
    tensors[i].name = start + "q_proj.weight";
    KEEL_ASSIGN(tensors.emplace_back(), formats::pick_rows(merged, {{query_rows, indexer.head_size}}));
    tensors.back().name = start + "k_proj.weight";
  }
  return rearrange_qwen35(model, tensors);
}

constexpr HfLayout kQwen4Layout = {"model.",       "layers.",      kQwen4Modules,
                                   &kQwen35Layout, kQwen4Defaults, rearrange_qwen4};

/// llama.cpp's converter writes 0 for every block size if transformers has renamed the layer types. The
/// indexer chooses all tokens within its budget whatever its blocks are, so such a file is still right up to
/// there.
void limit_context_to_budget(std::int64_t budget, ModelSpec& model) {
  model.context_length = std::min(model.context_length, budget);
  model.context_is_hard_limit = true;
  model.short_context_cause = fmt::format(
      "The file does not state the size of its indexer's blocks, so it runs at most {} tokens. For more, set "
      "{}.{} to the model's indexer_compress_ratio, which is usually 4.",
      budget, model.architecture, kRatiosKey);
}

void configure_indexers(Settings& keys, ModelSpec& model) {
  const std::vector<std::int64_t> ratios =
      keys.counts(kRatiosKey, model.layers.size() + static_cast<std::size_t>(model.prediction_layers));
  const std::int64_t budget = keys.count("attention.indexer.top_k");
  IndexerSpec indexer{keys.count_up_to("attention.indexer.head_count", kMaxHeadSize),
                      keys.count_up_to("attention.indexer.key_length", kMaxHeadSize)};
  model.for_each_attention([&](AttentionSpec& attention, std::size_t layer) {
    if (ratios[layer] == 0) limit_context_to_budget(budget, model);
    const std::int64_t block = ratios[layer] == 0 ? 2 : ratios[layer];
    keys.refuse(block < 2 || kPageSlots % block != 0, kRatiosKey,
                "blocks of any size but a power of two from 2 to 256");
    keys.require(ratios[layer] == 0 || budget % block == 0, "attention.indexer.top_k",
                 fmt::format("must be a multiple of {}", block));
    keys.refuse(attention.window > 0, "attention.sliding_window", "a sliding window with an indexer");
    indexer.block = static_cast<std::int32_t>(block);
    indexer.blocks = static_cast<std::int32_t>(ceil_div(budget, block));
    attention.indexer = indexer;
  });
}

void configure_qwen4(Settings& keys, ModelSpec& model) {
  constexpr std::int64_t kMostStreams = 64;
  configure_qwen_hybrid(keys, model, HeadOrder::kTiled);
  if (!keys.status().ok()) return;
  model.runs_prediction_head = false;
  if (keys.has("expert_count")) configure_qwen_hybrid_experts(keys, model);
  configure_indexers(keys, model);
  model.streams = {keys.count_up_to("hyper_connection.count", kMostStreams),
                   keys.count("hyper_connection.low_rank")};
  model.ngrams = read_ngrams(keys, model.layers.size());
  const std::string_view gate = keys.text(kOutputGateKey, "sigmoid");
  keys.refuse(gate != "sigmoid" && gate != "silu", kOutputGateKey, "that activation for this architecture");
  for (LayerSpec& layer : model.layers) {
    if (auto* delta_net = std::get_if<DeltaNetSpec>(&layer.mixer))
      delta_net->has_sigmoid_gate = gate == "sigmoid";
  }
}

Value qwen4_mixer(ModelBuilder& b, const LayerSpec& layer, Value x) {
  const auto* attention = layer.find<AttentionSpec>();
  if (attention == nullptr)
    return project_heads(b, gated_delta_net(b, *layer.find<DeltaNetSpec>(), x), "ssm_out");
  return project_heads(b, attend_sparsely(b, *attention, norm_heads(b, project_qkv(b, *attention, x)), x),
                       "attn_output");
}

Value qwen4_forward(ModelBuilder& b) {
  const std::optional<NgramSpec>& ngrams = b.spec().ngrams;
  const Value embedded_ngrams = ngrams ? embed_ngrams(b, *ngrams) : Value();
  const auto [embedded, table] = embed_tokens(b);
  Value streams = repeat_in_streams(b, embedded);
  while (const LayerSpec* layer = b.next_layer(streams)) {
    if (ngrams && ngrams->layer == b.layer_number())
      streams = add_ngrams(b, *ngrams, streams, embedded_ngrams);
    StreamInput input = read_streams(b, streams, "hc_attn");
    streams = b.named(write_streams(b, streams, input, qwen4_mixer(b, *layer, input.x)), "attn_out");
    input = read_streams(b, streams, "hc_ffn");
    streams = b.named(write_streams(b, streams, input, gated_ffn(b, *layer, input.x, Activation::kSilu)),
                      "ffn_out");
  }
  return logits(b, read_last_streams(b, streams, "output_hc"), table);
}

void import_streams_and_indexer(Settings& config, std::int64_t usual_index_heads, ImportedConfig& out) {
  out.set_count("hyper_connection.count", config.count("hc_count", 4));
  out.set_count("hyper_connection.low_rank", config.count("hc_lowrank", 320));
  out.set_count("attention.indexer.head_count", config.count("indexer_n_heads", usual_index_heads));
  out.set_count("attention.indexer.key_length", config.count("indexer_head_dim", 256));
  out.set_count("attention.indexer.top_k", config.count("indexer_budget", 2048));
  config.refuse(config.count("indexer_kv_heads", 1) != 1, "indexer_kv_heads", "an indexer with several keys");
  const std::span<const std::string> types = config.texts("layer_types");
  const std::int64_t interval = config.count("full_attention_interval", 4);
  const std::int64_t block = config.count("indexer_compress_ratio", 4);
  out.set_counts(kRatiosKey, count_layers(config), [&](std::int64_t layer) {
    return (layer < std::ssize(types) ? types[layer] != "linear_attention" : (layer + 1) % interval == 0)
               ? block
               : 0;
  });
  if (const std::string_view gate = config.text("output_gate_type", "silu"); gate != "sigmoid")
    out.set(kOutputGateKey, gate);
}

void import_qwen4_config(Settings& config, ImportedConfig& out) {
  import_qwen35moe_config(config, out);
  if (!config.flag("norm_topk_prob", true)) out.set("expert_weights_norm", false);
  import_streams_and_indexer(config, 4, out);
  import_ngrams(config, out);
}

void import_qwen4_dense_config(Settings& config, ImportedConfig& out) {
  import_qwen35_config(config, out);
  import_streams_and_indexer(config, 16, out);
}

}  // namespace

const Architecture kQwen4 = {"qwen4exp",       configure_qwen4, qwen4_forward,
                             kQwen4ModelTypes, &kQwen4Layout,   import_qwen4_config};
const Architecture kQwen4Dense = {"qwen4exp",    configure_qwen4,
                                  qwen4_forward, kQwen4DenseModelTypes,
                                  &kQwen4Layout, import_qwen4_dense_config};

}  // namespace keel::models
