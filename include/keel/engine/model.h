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
#include "keel/engine/sampler.h"

namespace keel {

namespace engine {
struct ModelState;
}

using Token = std::int32_t;

/// Values are append-only.
enum class SplitMode : std::uint8_t {
  kNone = 0,    ///< The first device alone.
  kLayer = 1,   ///< Each device takes a run of layers, with their KV cache. The output counts as a layer.
  kTensor = 2,  ///< Each device takes a part of every layer, and they all work at once.
};

/// Puts some weights on a device other than that of their layer, with the ops that read them.
struct WeightOverride {
  std::string pattern;  ///< A regular expression, searched for in names such as "blk.3.ffn_up_exps.weight".
  DeviceSpec device;    ///< One of the model's devices, or `cpu`. Its options are ignored.
};

struct ModelOptions {
  /// Where the model runs. None means the automatic devices, and then `cpu`. An op that a device declines
  /// runs on the next one that takes it, and at last on a CPU, listed or not.
  std::vector<DeviceSpec> devices;
  /// For each `cpu` device whose spec has no `threads=`. 0 leaves the choice to the device.
  int threads = 0;
  SplitMode split = SplitMode::kLayer;
  /// Each device's share, in any unit. Without any above 0, layers fill the fastest device first, and a
  /// tensor split follows the devices' memory.
  std::vector<float> shares;
  /// If set, only this many of the last layers go to devices other than `cpu`, and the rest to `cpu`. A
  /// tensor split takes all layers.
  std::optional<std::int32_t> accelerator_layers;
  /// Refuses a device whose logits depend on the size of a pass.
  bool deterministic = false;
  /// Whether to carry on when a device is lost. Keel tries to open it again for `reconnect_seconds`, and
  /// then plans for the other devices. It loads the weights anew, and rebuilds each KV cache from its tokens.
  bool recover = true;
  double reconnect_seconds = 15;
  /// The experts of this many of the first layers stay on `cpu`. If unset, those of as few as let the
  /// accelerators take the rest of the model. This and the overrides do not apply to a tensor split.
  std::optional<std::int32_t> cpu_expert_layers;
  std::vector<WeightOverride> overrides;  ///< The first that matches decides.
};

struct ModelInfo {
  std::string architecture;  ///< Such as "llama".
  std::string file_type;     ///< Such as "Q4_K_M".
  std::uint64_t parameter_count = 0;
  std::uint64_t weight_bytes = 0;  ///< In the file.
  std::int32_t vocab_size = 0;
  std::int32_t context_length = 0;   ///< That the model was trained for.
  std::optional<Token> first_token;  ///< The BOS token, if the model expects one in front of a text.
  std::vector<Token> end_tokens;     ///< The tokens that end generation.
  SamplerOptions sampling;           ///< The defaults, changed as the file recommends.
  std::vector<DeviceInfo> devices;
};

struct TokenizeOptions {
  bool add_special = true;    ///< Adds BOS and EOS if the model asks for them.
  bool parse_special = true;  ///< Whether text such as "<|im_end|>" becomes its control token.
};

/// A shared handle to a language model on its devices. Any number of threads may use it.
class Model {
 public:
  /// Opens a GGUF file (any shard of a set) or a Hugging Face folder, and checks that Keel can run it.
  ///
  /// No weights move yet: the first Context loads them, once it is known that everything fits, and
  /// they stay where it put them, unless a device is lost, or all contexts are gone and a new one needs more
  /// room.
  static Result<Model> open(const std::string& path, const ModelOptions& options = {}) noexcept;

  const ModelInfo& info() const noexcept;

  /// Takes any bytes. Like `detokenize`, fails if the model came without a tokenizer.
  Result<std::vector<Token>> tokenize(std::string_view text,
                                      const TokenizeOptions& options = {}) const noexcept;
  /// The valid UTF-8 text of a whole sequence.
  Result<std::string> detokenize(std::span<const Token> tokens, bool show_special = false) const noexcept;
  /// The bytes of one token, which may end inside a character. Valid as long as the model. Empty for a
  /// token without text, and for a control token unless `show_special`.
  std::string_view piece(Token token, bool show_special = false) const noexcept;

 private:
  friend class Context;
  friend struct engine::ModelState;
  explicit Model(std::shared_ptr<engine::ModelState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<engine::ModelState> state_;
};

}  // namespace keel
