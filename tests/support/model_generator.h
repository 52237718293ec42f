#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "keel/tensor/tensor_type.h"

// Tiny models with seeded random weights, whose activations stay near 1. Link keel_model_generator.
// Failures throw, which fails the running test.

namespace keel::test {

struct ModelSpec {
  std::string architecture = "llama";  ///< "llama", "granite", "gpt2", "qwen35", or that of a kind below.
  /// Of the matrices. Those whose rows are not whole blocks are F16, so the 256-value types need a
  /// `width` and an `ffn_size` that are multiples of 256.
  DType type = DType::kF32;
  std::int64_t layers = 2;
  std::int64_t hidden_size = 64;
  std::int64_t ffn_size = 96;
  std::int64_t heads = 4;
  std::int64_t kv_heads = 2;   ///< gpt2 always has `heads`.
  std::int64_t head_size = 0;  ///< 0 means width / heads.
  /// At least 258. The tokenizer is byte-level BPE: ids 0 to 255 are the bytes, then come words of
  /// lower-case letters, and the last two are <|bos|> (never added) and <|eos|>.
  std::int64_t vocab_size = 300;
  std::int64_t context_length = 256;
  bool tied = true;
  bool biases = false;     ///< gpt2 always has them.
  bool fused_qkv = false;  ///< gpt2 always is. Not for folders of the others.
  std::uint64_t seed = 1;
  std::int64_t window = 0;  ///< If not 0, the size of a sliding window.
  /// The last layer of each period has full attention. The others have the window, or in "qwen35" a delta
  /// net.
  std::int64_t period = 2;
  bool has_prediction_head = false;  ///< An MTP head, in "qwen35" or "deepseek2".
  /// If set, the letters from A to H get by far the largest logits, so that guesses are often right. It needs
  /// F32 weights that are not tied.
  bool favours_letters = false;
};

/// The kinds of model that the cache tells apart: "dense", "window", "hybrid", "all_window", "all_recurrent"
/// and "window_hybrid"; and those of kLayerKinds. Their context holds 4,096 tokens.
ModelSpec spec_of_kind(std::string_view kind);
/// One family for each further kind of layer. They all have the sizes of `spec_of_kind`.
inline constexpr const char* kLayerKinds[] = {"latent", "mamba", "short_conv", "sparse", "shared_kv"};
/// These kinds, and those of kLayerKinds. Under ThreadSanitizer, which would see the same threads, only
/// these.
std::vector<std::string> with_layer_kinds(std::vector<std::string> kinds);

/// A model in memory, to be changed before it is written.
struct ModelDraft {
  struct Tensor {
    std::string name;
    TensorType type;
    std::vector<std::byte> bytes;
  };

  formats::Metadata metadata;
  std::vector<Tensor> tensors;

  Tensor& tensor(std::string_view name);
  /// Adds or replaces an F32 tensor that holds one value throughout.
  void fill(std::string_view name, const Shape& shape, float value);
  /// Adds or replaces a tensor of noise, which depends only on the seed and the name.
  void add_noise(std::uint64_t seed, const std::string& name, const TensorType& type, float mean,
                 float spread);
  /// Adds or replaces an F32 tensor.
  void set(const std::string& name, const Shape& shape, std::span<const float> values);
  std::vector<float> values(std::string_view name);
  void erase(std::string_view name);

  /// Returns `path`.
  std::string write(const std::string& path, std::endian byte_order = std::endian::little) const;
  /// Writes `prefix`-00001-of-0000N.gguf and so on, and returns their paths.
  std::vector<std::string> write_shards(const std::string& prefix, int count) const;
};

/// The same bits on every host. For one seed, the types with blocks of at most 32 that `quantize` writes
/// round the same weights.
ModelDraft generate_model(const ModelSpec& spec);

/// For the architectures of kLayerKinds, and otherwise nothing. `generate_model` calls it.
std::optional<ModelDraft> generate_family(const ModelSpec& spec);

/// Writes a GGUF file and returns `path`.
inline std::string write_model(const std::string& path, const ModelSpec& spec = {}) {
  return generate_model(spec).write(path);
}

/// Writes the same model as transformers would save it, with a float `type`, and returns `folder`.
std::string write_hf_model(const std::string& folder, const ModelSpec& spec = {}, int shards = 1);

}  // namespace keel::test
