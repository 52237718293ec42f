#include "formats/assembled.h"
#include "models/layers/encoder.h"

// BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in where their positions start.

namespace keel::models {
namespace {

constexpr std::string_view kBertModelTypes[] = {"bert"};
constexpr std::string_view kRobertaModelTypes[] = {"roberta", "xlm-roberta", "camembert"};

constexpr HfModule kBertModules[] = {
    {"embeddings.word_embeddings", "token_embd"},
    {"embeddings.position_embeddings", "position_embd"},
    {"embeddings.token_type_embeddings", "token_types", HfModule::Change::kWiden},
    {"embeddings.LayerNorm", "token_embd_norm"},
    {"attention.self.query", "attn_q"},
    {"attention.self.key", "attn_k"},
    {"attention.self.value", "attn_v"},
    {"attention.output.dense", "attn_output"},
    {"attention.output.LayerNorm", "attn_output_norm"},
    {"intermediate.dense", "ffn_up"},
    {"output.dense", "ffn_down"},
    {"output.LayerNorm", "layer_output_norm"},
    {"pooler.dense", "cls"},
    {"classifier", "cls.output"},
    {"classifier.dense", "cls"},
    {"classifier.out_proj", "cls.output"},
};
constexpr HfDefault kBertDefaults[] = {{"max_position_embeddings", 512}, {"type_vocab_size", 2}};
constexpr HfLayout kBertLayout = {"bert.", "encoder.layer.", kBertModules, nullptr, kBertDefaults};

/// RoBERTa's positions start after the id of its padding token. GGUF has only the rows from there on.
Status drop_padding_positions(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  for (formats::TensorInfo& tensor : tensors) {
    if (tensor.name != "position_embd.weight" || tensor.shape[0] <= model.context_length) continue;
    KEEL_ASSIGN(tensor,
                formats::pick_rows(tensor, {{tensor.shape[0] - model.context_length, model.context_length}}));
  }
  return {};
}
constexpr HfLayout kRobertaLayout = {"roberta.", "encoder.layer.", kBertModules,
                                     nullptr,    kBertDefaults,    drop_padding_positions};

void configure_bert(Settings& keys, ModelSpec& model) {
  configure_encoder(keys, model, Nonlinearity::kGeluErf);
  model.context_is_hard_limit = true;
  model.requires_biases = true;
}

Value bert_forward(ModelBuilder& b) { return post_norm_forward(b, false); }

void import_bert_config(Settings& config, ImportedConfig& out) {
  import_encoder_config(config, {}, out);
  config.refuse(config.text("position_embedding_type", "absolute") != "absolute", "position_embedding_type",
                "that kind of positions");
}

void import_roberta_config(Settings& config, ImportedConfig& out) {
  import_bert_config(config, out);
  const std::int64_t padding = config.has("pad_token_id") ? config.count_or("pad_token_id", 0) : 1;
  config.require(padding + 1 < context_length_of(config), "pad_token_id",
                 "must leave some positions after it");
  out.set_count("context_length", context_length_of(config) - padding - 1);
}

}  // namespace

const Architecture kBert = {"bert",       configure_bert,     bert_forward, kBertModelTypes,
                            &kBertLayout, import_bert_config, false,        true};
const Architecture kRoberta = {"bert",          configure_bert,        bert_forward, kRobertaModelTypes,
                               &kRobertaLayout, import_roberta_config, false,        true};

}  // namespace keel::models
