#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"
#include "keel/device/device_types.h"
#include "keel/engine/adapter_options.h"
#include "keel/engine/metadata_override.h"
#include "keel/engine/sampler.h"

namespace keel {

namespace engine {
struct ModelState;
}

using Token = std::int32_t;

/// How a model is divided among devices. Later versions may add values, but never change existing ones.
enum class SplitMode : std::uint8_t {
  kNone = 0,  ///< The first device runs the whole model.
  /// Each device takes a run of layers, with their KV cache. The output projection counts as a layer.
  kLayer = 1,
  kTensor = 2,  ///< Each device takes a part of every layer, and they all work at once.
};

/// Puts some weights on a device other than that of their layer, with the ops that read them.
struct WeightOverride {
  std::string pattern;  ///< A regular expression, searched for in names such as "blk.3.ffn_up_exps.weight".
  DeviceSpec device;    ///< One of the model's devices, or `cpu`. Its options are ignored.
};

struct ModelOptions {
  /// The devices that run the model. An empty list means the automatic devices, and then `cpu`. An op that a
  /// device declines falls back to the next device that supports it, and finally to a CPU, even an unlisted
  /// one.
  std::vector<DeviceSpec> devices;
  /// The number of threads of each `cpu` device whose spec has no `threads=`. With 0, the device chooses.
  int threads = 0;
  SplitMode split = SplitMode::kLayer;
  /// Each device's share of the model, in any unit. If no share is above 0, a layer split fills the fastest
  /// device first, and a tensor split follows the devices' memory.
  std::vector<float> shares;
  /// If set, only this many of the last layers go to devices other than `cpu`, and the rest go to `cpu`, as
  /// with llama.cpp's -ngl. A tensor split ignores it.
  std::optional<std::int32_t> accelerator_layers;
  /// Refuses a device whose logits depend on the micro-batch size.
  bool deterministic = false;
  /// Whether to continue when a device is lost. Keel tries to reopen the device for `reconnect_seconds`, and
  /// then splits the model among the other devices. It loads the weights again, and rebuilds each KV cache
  /// from its tokens.
  bool recover = true;
  double reconnect_seconds = 15;
  /// The experts of this many of the first layers stay on `cpu`. If it is unset, Keel picks the smallest
  /// number that lets the rest of the model fit on the accelerators. A tensor split ignores this and
  /// `overrides`.
  std::optional<std::int32_t> cpu_expert_layers;
  std::vector<WeightOverride> overrides;   ///< The first override that matches a weight decides.
  std::vector<MetadataOverride> metadata;  ///< Changes to the model's keys, applied in order.
  std::vector<AdapterOptions> adapters;
  /// Whether a micro-batch of many tokens sends the experts that are on `cpu` to their layer's card, and
  /// multiplies them there.
  bool borrow_experts = true;
  /// Lets the CPU compute the first token straight from the file, and lay its weights out during the next
  /// eight passes, which are slower for it. The results are the same.
  bool quick_start = false;
};

/// What a model is for. A Generator or a Context runs the first kind, and an Embedder the others.
enum class ModelTask : std::uint8_t { kGenerate, kEmbed, kRerank };

struct ModelInfo {
  std::string architecture;  ///< Such as "llama".
  std::string file_type;     ///< Such as "Q4_K_M".
  std::uint64_t parameter_count = 0;
  std::uint64_t weight_bytes = 0;  ///< The size of the weights in the file.
  std::int32_t vocab_size = 0;
  std::int32_t context_length = 0;   ///< The context length that the model was trained for.
  std::optional<Token> first_token;  ///< The BOS token, if the model expects one in front of a text.
  std::vector<Token> end_tokens;     ///< The tokens that end generation.
  /// Keel's defaults, with the changes that the file recommends. Its `logit_bias` bans the tokens that the
  /// model suppresses, which a Generator does for every request.
  SamplerOptions sampling;
  std::vector<DeviceInfo> devices;
  std::vector<AdapterOptions> adapters;
  ModelTask task = ModelTask::kGenerate;
};

struct TokenizeOptions {
  bool add_special = true;    ///< Adds BOS and EOS if the model asks for them.
  bool parse_special = true;  ///< Whether text such as "<|im_end|>" becomes its control token.
  /// If above 0, a text of over 256 KiB fails with Cause::kPromptTooLong as soon as it is sure to have more
  /// tokens than this. A shorter text is always tokenized whole.
  std::int32_t context_length = 0;
};

/// A shared handle to a language model on its devices. Any number of threads may use it.
class Model {
 public:
  /// Opens a GGUF file (any shard of a set) or a Hugging Face folder, and checks that Keel can run it.
  ///
  /// This loads no weights. The first Context loads them, once it knows that everything fits. They move again
  /// only if a device is lost, or if all contexts are gone and a new one needs more room.
  static Result<Model> open(const std::string& path, const ModelOptions& options = {}) noexcept;

  const ModelInfo& info() const noexcept;

  /// Tokenizes a text, which need not be valid UTF-8. Like `detokenize`, it fails if the model has no
  /// tokenizer.
  Result<std::vector<Token>> tokenize(std::string_view text,
                                      const TokenizeOptions& options = {}) const noexcept;
  /// Returns the text of a whole sequence, as valid UTF-8.
  Result<std::string> detokenize(std::span<const Token> tokens, bool show_special = false) const noexcept;
  /// Returns the bytes of one token, which may end inside a UTF-8 character, and are valid as long as the
  /// model. The result is empty for a token without text, and for a control token unless `show_special` is
  /// set.
  std::string_view piece(Token token, bool show_special = false) const noexcept;

 private:
  friend struct engine::ModelState;
  explicit Model(std::shared_ptr<engine::ModelState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<engine::ModelState> state_;
};

}  // namespace keel
