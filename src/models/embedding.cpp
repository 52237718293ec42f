#include "models/embedding.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/errors.h"
#include "formats/assembled.h"

namespace keel::models {
namespace {

constexpr std::string_view kScoreWeight = "cls.output.weight";

constexpr std::pair<std::string_view, Nonlinearity> kNonlinearities[] = {
    {"linear", Nonlinearity::kIdentity},   {"tanh", Nonlinearity::kTanh},
    {"silu", Nonlinearity::kSilu},         {"swish", Nonlinearity::kSilu},
    {"gelu", Nonlinearity::kGeluErf},      {"gelu_python", Nonlinearity::kGeluErf},
    {"gelu_new", Nonlinearity::kGeluTanh}, {"gelu_pytorch_tanh", Nonlinearity::kGeluTanh},
    {"gelu_fast", Nonlinearity::kGeluTanh}};

Nonlinearity nonlinearity_named(Settings& settings, std::string_view key, std::string_view name) {
  for (const auto& [known, nonlinearity] : kNonlinearities) {
    if (known == name) return nonlinearity;
  }
  settings.refuse(true, key, "that activation");
  return Nonlinearity::kIdentity;
}

double evaluate(Nonlinearity function, double x) {
  switch (function) {
    case Nonlinearity::kIdentity: break;
    case Nonlinearity::kTanh: return std::tanh(x);
    case Nonlinearity::kSilu: return x / (1 + std::exp(-x));
    case Nonlinearity::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Nonlinearity::kGeluErf: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  }
  return x;
}

/// A layer of the head, by the names of its tensors.
struct HeadLayer {
  std::string name;
  std::int64_t rows = 0;
  Nonlinearity activation = Nonlinearity::kIdentity;
  std::string norm;
};

std::vector<HeadLayer> head_layers(const formats::ModelFile& file, const ModelSpec& model) {
  if (!model.embedding) return {};
  if (model.embedding->reranks) {
    const bool has_norm = file.find("cls.norm.weight") != nullptr;
    return {{"cls", model.hidden_size, model.embedding->classifier_activation, has_norm ? "cls.norm" : ""},
            {"cls.output", 1}};
  }
  // Modules 0 and 1 are the transformer and its pooling.
  const std::vector<Nonlinearity>& activations = model.embedding->dense_activations;
  std::vector<HeadLayer> layers;
  for (std::size_t index = 0;; ++index) {
    const std::string name = fmt::format("dense_{}", index + 2);
    const formats::TensorInfo* weight = file.find(name + ".weight");
    if (weight == nullptr && index >= activations.size()) return layers;
    layers.push_back({name, weight != nullptr ? weight->shape.row_count() : 1,
                      index < activations.size() ? activations[index] : Nonlinearity::kIdentity});
  }
}

void read_sentence_keys(Settings& keys, EmbeddingSpec& embedding) {
  for (const std::string& name : keys.texts("sentence.dense_activations"))
    embedding.dense_activations.push_back(nonlinearity_named(keys, "sentence.dense_activations", name));
  // The tensors settle these sizes.
  for (const char* key : {"dense_2_feat_in", "dense_2_feat_out", "dense_3_feat_in", "dense_3_feat_out"})
    keys.count_or(key, 0);
  embedding.normalizes = keys.flag("sentence.normalize", true);
  embedding.max_length = keys.count_or("sentence.max_length", 0);
  const std::span<const std::string> names = keys.texts("sentence.prompt_names");
  const std::span<const std::string> prompts = keys.texts("sentence.prompts");
  keys.require(names.size() == prompts.size(), "sentence.prompts", "must have an entry for each name");
  for (std::size_t i = 0; i < std::min(names.size(), prompts.size()); ++i)
    embedding.prompts[names[i]] = prompts[i];
  embedding.default_prompt = keys.text("sentence.default_prompt_name", "");
  keys.require(embedding.default_prompt.empty() || embedding.prompts.contains(embedding.default_prompt),
               "sentence.default_prompt_name", "must name one of the prompts");
}

float dot(std::span<const float> a, const float* b) {
  std::array<float, 16> sums{};  // Several chains, which the compiler turns into vectors.
  for (; a.size() >= sums.size(); a = a.subspan(sums.size()), b += sums.size()) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += a[i] * b[i];
  }
  return std::inner_product(a.begin(), a.end(), b, std::accumulate(sums.begin(), sums.end(), 0.0F));
}

}  // namespace

Nonlinearity read_nonlinearity(Settings& settings, std::string_view key, Nonlinearity fallback) {
  return settings.has(key) ? nonlinearity_named(settings, key, settings.text(key, "")) : fallback;
}

void configure_embedding(Settings& keys, ModelSpec& model) {
  const std::int64_t type = keys.count_or("pooling_type", 0);
  keys.refuse(type > kRankPooling, "pooling_type", "that kind of pooling");
  const bool is_encoder = model.embedding.has_value();
  keys.refuse(type == kRankPooling && !is_encoder, "pooling_type", "rerankers of this architecture");
  model.is_causal = keys.flag("attention.causal", !is_encoder);
  keys.refuse(model.is_causal == is_encoder && std::ranges::any_of(model.layers, &LayerSpec::has_window),
              "attention.causal", "that kind of sliding window");
  if (!is_encoder && type == 0 && model.is_causal) return;

  EmbeddingSpec& embedding = is_encoder ? *model.embedding : model.embedding.emplace();
  embedding.reranks = type == kRankPooling;
  if (type > 0 && type < kRankPooling) embedding.pooling = static_cast<Pooling>(type);
  read_sentence_keys(keys, embedding);
  if (!is_encoder) return;
  keys.texts("classifier.output_labels");
  embedding.classifier_activation =
      read_nonlinearity(keys, "classifier.activation", embedding.classifier_activation);
  const std::int64_t pooled =
      keys.count_or("classifier.pooling_type", static_cast<int>(embedding.classifier_pooling));
  keys.refuse(pooled >= kRankPooling, "classifier.pooling_type", "that kind of pooling");
  if (pooled < kRankPooling) embedding.classifier_pooling = static_cast<Pooling>(pooled);
}

Status settle_embedding(const formats::ModelFile& file, ModelSpec& model) {
  const formats::TensorInfo* scores = file.find(kScoreWeight);
  if (!model.embedding || model.is_causal || (scores == nullptr && !model.embedding->reranks)) return {};
  model.embedding->reranks = true;
  model.embedding->pooling = model.embedding->classifier_pooling;
  if (scores != nullptr && scores->shape.row_count() != 1) {
    return error(StatusCode::kUnsupported,
                 "this is a classifier with {} labels, and Keel runs only rerankers, which have one score",
                 scores->shape.row_count());
  }
  if (scores == nullptr || file.find("cls.weight") != nullptr) return {};
  return error(
      StatusCode::kUnsupported,
      "the conversion has left out the reranker's pooler (cls.weight), so its scores would be wrong. Use "
      "the model's Hugging Face folder, or convert that with Keel.");
}

void claim_embedding_head(ModelBuilder& b) {
  std::int64_t columns = b.spec().hidden_size;
  for (const HeadLayer& layer : head_layers(b.file(), b.spec())) {
    b.claim(layer.name + ".weight", {layer.rows, columns});
    columns = layer.rows;
    for (const std::string& vector : {layer.name + ".bias", layer.norm + ".weight", layer.norm + ".bias"}) {
      if (!vector.starts_with('.') && b.has(vector)) b.claim(vector, {layer.rows});
    }
  }
}

Result<EmbeddingHead> EmbeddingHead::load(const formats::ModelFile& file, const ModelSpec& model) {
  EmbeddingHead head;
  head.output_size_ = model.hidden_size;
  head.norm_epsilon_ = model.norm_epsilon;
  for (const HeadLayer& named : head_layers(file, model)) {
    const auto read = [&](const std::string& name) -> Result<std::vector<float>> {
      const formats::TensorInfo* tensor = file.find(name);
      return tensor != nullptr ? formats::read_floats(*tensor) : std::vector<float>(named.rows);
    };
    Layer& layer = head.layers_.emplace_back(Layer{.activation = named.activation});
    head.output_size_ = named.rows;
    KEEL_ASSIGN(layer.weight, read(named.name + ".weight"));
    KEEL_ASSIGN(layer.bias, read(named.name + ".bias"));
    if (named.norm.empty()) continue;
    KEEL_ASSIGN(layer.norm_weight, read(named.norm + ".weight"));
    KEEL_ASSIGN(layer.norm_bias, read(named.norm + ".bias"));
  }
  return head;
}

std::vector<float> EmbeddingHead::apply(std::vector<float> pooled) const {
  for (const Layer& layer : layers_) {
    std::vector<float> out = layer.bias;
    for (std::size_t row = 0; row < out.size(); ++row)
      out[row] = static_cast<float>(
          evaluate(layer.activation, out[row] + dot(pooled, &layer.weight[row * pooled.size()])));
    pooled = std::move(out);
    if (layer.norm_weight.empty()) continue;
    const auto count = static_cast<float>(pooled.size());
    const float mean = std::accumulate(pooled.begin(), pooled.end(), 0.0F) / count;
    for (float& value : pooled) value -= mean;
    const float factor = 1 / std::sqrt(dot(pooled, pooled.data()) / count + norm_epsilon_);
    for (std::size_t i = 0; i < pooled.size(); ++i)
      pooled[i] = pooled[i] * factor * layer.norm_weight[i] + layer.norm_bias[i];
  }
  return pooled;
}

}  // namespace keel::models
