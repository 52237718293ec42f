#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "keel/base/progress.h"
#include "keel/base/status.h"
#include "keel/engine/model.h"
#include "keel/engine/speculation.h"
#include "keel/tensor/dtype.h"

namespace keel {

struct ContextOptions {
  /// The most tokens in one sequence. 0 means the model's own context length, which Keel shrinks with a
  /// warning if memory is short. It can shrink in `create`, and in a `decode` that recovers from a lost
  /// device.
  std::int32_t length = 0;
  std::int32_t min_length = 1;  ///< The least that a `length` of 0 may shrink to.
  std::int32_t sequences = 1;
  /// The most tokens in a micro-batch, which is one forward pass. A larger value speeds up prefill, and takes
  /// more memory.
  std::int32_t pass_tokens = 512;
  /// The most rows of logits in a micro-batch. Each row takes 8 bytes per token of the vocabulary.
  std::int32_t pass_logits = 64;
  /// The types of the KV cache: F16 or Q8_0. Q8_0 takes 53% of the memory, and needs a head size that is a
  /// multiple of 32.
  DType key_type = DType::kF16;
  DType value_type = DType::kF16;
  /// The most memory that a Generator keeps for prompts that no request is using. If it is unset, such
  /// prompts stay only in memory that the running requests could fill anyway. In a Context, it is extra room
  /// for checkpoints. Either way, Keel takes less if memory is short; see docs/cache.md.
  std::optional<std::uint64_t> cache_bytes;
  /// If it is not empty, a Generator also keeps prompts in this folder, where they outlast the process. Only
  /// the user can read them there.
  std::string cache_folder;
  std::uint64_t cache_folder_bytes = std::uint64_t{32} << 30;  ///< The most that the folder holds.
  SpeculationOptions speculation;                              ///< Only a Generator speculates.
};

/// A token to append to a sequence.
struct BatchItem {
  Token token = 0;
  std::int32_t sequence = 0;
  bool wants_logits = false;
};

/// Receives the logits that follow item number `item` of a batch: one finite value for each token of the
/// vocabulary, valid only during the call. The callback must not change the context. Returning a failure ends
/// the decode.
using LogitsCallback = std::function<Status(std::size_t item, std::span<const float> logits)>;

/// A context holds the KV cache of one or more independent sequences, and the compiled programs that extend
/// them. Only one thread at a time may use it. A model may have any number of contexts, and each keeps the
/// model alive.
class Context {
 public:
  /// Checks that everything fits in memory, loads the model's weights unless another context has, and
  /// compiles the programs. Waits. `progress` follows the loading and can cancel it.
  static Result<Context> create(const Model& model, const ContextOptions& options = {},
                                const ProgressCallback& progress = {}) noexcept;
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Returns the options in effect, in which `length` is the actual context length.
  const ContextOptions& options() const noexcept;

  /// Appends each token to its sequence. A batch of any length is cut into micro-batches. After each one,
  /// `on_logits` is called for its items that want logits, in the batch's order. Waits, and allocates nothing
  /// once the context has warmed up.
  ///
  /// `progress` is called between micro-batches with counts of tokens, and can cancel. After any failure,
  /// every sequence is as it was before the call.
  ///
  /// If a device is lost, the call recovers without repeating any call of `on_logits`. `progress` reports the
  /// steps of recovery under task names other than "decoding". If recovery fails, the next call tries again.
  /// An empty batch checks that the model's files are unchanged and that the devices still answer, recovers
  /// if they do not, and does any replay that `truncate` or `copy` has left.
  Status decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits = {},
                const ProgressCallback& progress = {}) noexcept;

  /// Returns the number of tokens in a sequence, or 0 if there is no such sequence.
  std::int32_t size(std::int32_t sequence) const noexcept;
  /// Keeps the first `size` tokens of a sequence, and drops the rest. The sequence must have that many.
  ///
  /// Layers with a sliding window or a recurrent state cannot go back to every token. The sequence's next
  /// `decode` then first replays the tokens after the nearest checkpoint.
  Status truncate(std::int32_t sequence, std::int32_t size) noexcept;
  Status clear(std::int32_t sequence) noexcept { return truncate(sequence, 0); }
  /// Replaces sequence `to` with the first `size` tokens of `from`. The two share the cache of those
  /// tokens, so nothing is computed, except for a replay as after `truncate`.
  Status copy(std::int32_t from, std::int32_t to, std::int32_t size) noexcept;
  /// Marks a sequence as not worth rebuilding: recovery from a lost device clears it instead. The mark lasts
  /// until the sequence is next changed.
  void mark_spare(std::int32_t sequence) noexcept;

 private:
  class Sequences;
  explicit Context(std::unique_ptr<Sequences> sequences) noexcept;

  std::unique_ptr<Sequences> sequences_;
};

}  // namespace keel
