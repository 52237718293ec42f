#pragma once

#include <string>
#include <vector>

#include "models/builder.h"
#include "models/settings.h"

// What follows the layers of a model that embeds or reranks.

namespace keel::models {

/// The `pooling_type` of a reranker.
inline constexpr std::int64_t kRankPooling = 4;

/// The activation of this name in transformers, or a failure in the settings.
Nonlinearity read_nonlinearity(Settings& settings, std::string_view key, Nonlinearity fallback);

/// Reads the keys of pooling and of sentence-transformers' modules. It sets `model.embedding` if they call
/// for it.
void configure_embedding(Settings& keys, ModelSpec& model);
/// Many files of rerankers say what they are only by their tensors.
Status settle_embedding(const formats::ModelFile& file, ModelSpec& model);

void claim_embedding_head(ModelBuilder& b);

/// The Dense modules or the classifier. They take one row for each text, so the host computes them.
class EmbeddingHead {
 public:
  /// The model's tensors must have been checked.
  static Result<EmbeddingHead> load(const formats::ModelFile& file, const ModelSpec& model);

  std::int64_t output_size() const { return output_size_; }
  std::vector<float> apply(std::vector<float> pooled) const;

 private:
  struct Layer {
    std::vector<float> weight;
    std::vector<float> bias;
    Nonlinearity activation = Nonlinearity::kIdentity;
    std::vector<float> norm_weight;  ///< Of a layer norm after the activation, if there is one.
    std::vector<float> norm_bias;
  };

  std::vector<Layer> layers_;
  std::int64_t output_size_ = 0;
  float norm_epsilon_ = 0;
};

}  // namespace keel::models
