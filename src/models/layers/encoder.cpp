#include "models/layers/encoder.h"

#include "models/vocabulary_keys.h"

namespace keel::models {
namespace {

Value add_token_types(ModelBuilder& b, Value x) {
  const formats::TensorInfo* types = b.file().find("token_types.weight");
  if (types == nullptr) return x;
  const Value table = b.weight(types->name, {types->shape.row_count(), b.spec().hidden_size});
  return b.graph().add(x, b.named(b.graph().gather_rows(table, b.input(Input::kTokenTypes)), "token_types"));
}

}  // namespace

void configure_encoder(Settings& keys, ModelSpec& model, Nonlinearity activation) {
  model.embedding = {.pooling = Pooling::kMean};  // As in sentence-transformers, if the model names none.
  model.norm_epsilon = keys.positive("attention.layer_norm_epsilon");
  model.encoder_activation = read_nonlinearity(keys, "hidden_activation", activation);
  keys.refuse(model.encoder_activation < Nonlinearity::kSilu, "hidden_activation", "that activation");
}

void centre_windows(ModelSpec& model) {
  model.for_each_attention([](AttentionSpec& attention, std::size_t /*layer*/) {
    if (attention.window > 0) attention.window = attention.window / 2 + 1;
  });
}

Value activate_in_encoder(ModelBuilder& b, Value x, Value up) {
  GraphBuilder& graph = b.graph();
  if (b.spec().encoder_activation == Nonlinearity::kGeluErf) {
    const Value activated = graph.unary(x, Unary::kGeluErf);
    return up ? graph.mul(activated, up) : activated;
  }
  const Activation activation =
      b.spec().encoder_activation == Nonlinearity::kSilu ? Activation::kSilu : Activation::kGelu;
  return up ? graph.gated(x, up, activation) : graph.activate(x, activation);
}

Value post_norm_forward(ModelBuilder& b, bool is_gated) {
  const auto plain = [&](Value up) { return activate_in_encoder(b, up); };
  const auto gated = [&](GraphBuilder& /*graph*/, Value gate, Value up) {
    return activate_in_encoder(b, gate, up);
  };
  Value x = add_token_types(b, embed_tokens(b).x);
  if (b.spec().ropes.empty()) x = add_learned_positions(b, x);
  x = layer_norm(b, x, "token_embd_norm");
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    const DenseSpec& dense = *layer->find<DenseSpec>();
    const Value heads = attend(b, attention, project_qkv(b, attention, x));
    if (b.is_last_layer()) b.drop_unwanted_rows();
    x = b.wanted(x);
    // The branch comes first in each sum, so that a backend can fuse its bias, the sum and the norm.
    x = layer_norm(b, b.graph().add(project_heads(b, heads, "attn_output"), x), "attn_output_norm");
    const Value branch = is_gated ? dense_ffn(b, dense, x, gated) : plain_ffn(b, dense, x, plain);
    x = layer_norm(b, b.graph().add(branch, x), "layer_output_norm");
  }
  return x;
}

void import_encoder_config(Settings& config, const EncoderKeys& keys, ImportedConfig& out) {
  out.set_count("block_count", config.count_up_to(keys.layers, kMaxLayers));
  out.set_count("context_length", context_length_of(config));
  out.set_count("embedding_length", config.count(keys.hidden_size));
  out.set_count("feed_forward_length", config.count(keys.ffn_size));
  out.set_count("attention.head_count", config.count(keys.heads));
  out.set("attention.causal", false);
  out.set("attention.layer_norm_epsilon", config.positive(keys.epsilon, keys.default_epsilon));
  config.refuse(read_nonlinearity(config, keys.activation, Nonlinearity::kSilu) < Nonlinearity::kSilu,
                keys.activation, "that activation");
  out.set("hidden_activation", config.text(keys.activation, keys.default_activation));
  out.metadata.set(vocabulary_keys::kTokenTypeCount,
                   static_cast<std::uint32_t>(config.count_or("type_vocab_size", 1)));
  out.has_attention_biases = out.has_ffn_biases = true;  // Those of the norms, at least.
  config.refuse(config.flag("is_decoder", false), "is_decoder", "this architecture as a decoder");
}

}  // namespace keel::models
