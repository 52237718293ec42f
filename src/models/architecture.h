#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/model_file.h"
#include "keel/graph/graph.h"
#include "models/settings.h"
#include "models/spec.h"

namespace keel::models {

class ModelBuilder;

inline constexpr std::int64_t kMaxLayers = 1 << 16;
inline constexpr std::int64_t kMaxHeadSize = 1 << 16;

/// A config.json in GGUF's terms.
struct ImportedConfig {
  formats::Metadata metadata;
  std::string prefix;  ///< Of the architecture's keys, such as "llama.".
  bool tied = false;
  /// Whether transformers builds the projections of attention, and of the feed-forward network, with biases.
  bool has_attention_biases = false;
  bool has_ffn_biases = false;
  /// Set before RoPE is imported: whether other readers apply `rope_freqs`, and whether RoPE may leave out
  /// part of a head.
  bool takes_rope_factors = false;
  bool rotates_partly = false;
  std::map<std::string_view, std::vector<float>> tensors;  ///< Vectors that the config stands for.

  /// A tensor of a layer that the config turns on or off. A layer that has the tensor `beside` must agree.
  struct OptionalTensor {
    std::string_view name;
    std::string_view beside;
    std::string_view key;
    bool is_present = false;
  };
  std::vector<OptionalTensor> optional_tensors;

  /// Must be called before any key is set.
  void set_architecture(std::string_view name) {
    prefix = std::string(name) + ".";
    metadata.set("general.architecture", name);
  }
  void set_count(std::string_view key, std::int64_t count) { set(key, static_cast<std::uint32_t>(count)); }
  /// Lists of `entry(layer)`.
  void set_counts(std::string_view key, std::int64_t layers,
                  const std::function<std::int64_t(std::int64_t)>& entry);
  void set_flags(std::string_view key, std::int64_t layers, const std::function<bool(std::int64_t)>& entry);
  void set(std::string_view key, formats::MetadataValue value) {
    metadata.set(prefix + std::string(key), std::move(value));
  }
};

/// One Hugging Face module, whose `.weight` and `.bias` become those of `gguf_name`. A `#` in its name stands
/// for the number of an expert or of a shard.
struct HfModule {
  enum class Change : std::uint8_t {
    kNone,
    kInterleaveHeads,  ///< From RoPE's half-split pairs to adjacent ones.
    kTranspose,        ///< Conv1D holds [in, out].
    kAddOne,           ///< Gemma's norms hold their gain less 1.
    kWiden,            ///< To F32, for a router: rounding its input would change its choices.
    kHalves,     ///< The rows of a gate and then of an up projection, also for each expert. They become two
                 ///< tensors.
    kAlternate,  ///< [experts, in, gate and up columns in turn], likewise; or MXFP4 blocks.
    kTransposeEach,  ///< [experts, in, out]; or MXFP4 blocks.
    kConvolution,    ///< [channels, 1, taps], which becomes an F32 matrix.
    kShards,         ///< Runs of the rows of one matrix.
    kSetting,        ///< An I64 vector, which becomes the key `gguf_name`.
  };

  std::string_view name;
  std::string_view gguf_name;
  Change change = Change::kNone;
  std::string_view ending = ".weight";  ///< Of the GGUF name of anything but a bias.
};

/// What transformers takes for a key that config.json leaves out.
struct HfDefault {
  std::string_view key;
  std::variant<std::int64_t, double, bool> value;
};

/// How transformers saves an architecture.
struct HfLayout {
  std::string_view root;              ///< Before every name but the head's, or left out: "model.".
  std::string_view layers;            ///< Before a layer's number: "layers.".
  std::span<const HfModule> modules;  ///< Both those inside a layer and those outside.
  const HfLayout* base = nullptr;     ///< For the modules that are not listed.
  std::span<const HfDefault> defaults;
  /// If set, it makes the changes that depend on the model's sizes. The tensors have GGUF's names by then.
  Status (*rearrange)(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) = nullptr;
};

/// All that is particular to one family of models. Each has a file of its own, and a line in
/// architecture.cpp.
struct Architecture {
  std::string_view name;  ///< As in `general.architecture`.
  /// Reads the keys beyond the sizes that all architectures have. On entry, every layer has attention and a
  /// dense block of those sizes. A key that this leaves unread stops the load, unless inert_keys.h lists it.
  void (*configure)(Settings& keys, ModelSpec& model);
  /// The logits, or an encoder's hidden states. The tensors that this asks for are the ones that a file must
  /// hold.
  Value (*forward)(ModelBuilder& b);

  std::span<const std::string_view> hf_model_types;
  const HfLayout* hf_layout;
  void (*import_config)(Settings& config, ImportedConfig& out);
  /// Whether the KV heads and the size of the dense block may differ between layers. Either may then be 0,
  /// and `configure` must replace such a part.
  bool varies_by_layer = false;
  bool is_encoder = false;  ///< Whether its folders may have BERT's heads, and none that generates.
};

extern const Architecture kLlama;
extern const Architecture kMistral;
extern const Architecture kMixtral;
extern const Architecture kGranite;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;
extern const Architecture kQwen3Next;
extern const Architecture kQwen35;
extern const Architecture kQwen35Moe;
extern const Architecture kGemma3;
extern const Architecture kPhi3;
extern const Architecture kGptOss;
extern const Architecture kGpt2;
extern const Architecture kSmolLm3;
extern const Architecture kMistral3;
extern const Architecture kGraniteMoe;
extern const Architecture kGraniteHybrid;
extern const Architecture kNemotronH;
extern const Architecture kNemotronHMoe;
extern const Architecture kQwen4;
extern const Architecture kGemma4;
extern const Architecture kLfm2;
extern const Architecture kLfm2Moe;
extern const Architecture kDeepSeek2;
extern const Architecture kGlmFlash;
extern const Architecture kQwen4Dense;
extern const Architecture kGlm4Moe;
extern const Architecture kMiniMaxM2;
extern const Architecture kBert;
extern const Architecture kRoberta;
extern const Architecture kNomicBert;
extern const Architecture kModernBert;
extern const Architecture kGemmaEmbedding;

/// A failure lists those that Keel runs.
Result<const Architecture*> find_architecture(std::string_view name);
Result<const Architecture*> find_hf_architecture(std::string_view model_type);
/// The layouts of all model types that become this GGUF architecture.
std::vector<const HfLayout*> hf_layouts_of(std::string_view name);

/// The architecture and the hyperparameters that the keys describe, checked without any tensor.
struct Description {
  const Architecture* architecture = nullptr;
  ModelSpec spec;
};
Result<Description> describe_model(const formats::Metadata& metadata);

}  // namespace keel::models
