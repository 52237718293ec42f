#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "keel/base/progress.h"
#include "keel/base/status.h"
#include "keel/engine/model.h"
#include "keel/tensor/dtype.h"

namespace keel {

struct ContextOptions {
  /// The most tokens in one sequence. 0 means the model's own length, which is shrunk, with a warning,
  /// if memory is short: at the start, or by the `decode` that recovers from a lost device.
  std::int32_t length = 0;
  std::int32_t min_length = 1;  ///< How far a `length` of 0 may shrink.
  std::int32_t sequences = 1;
  /// The most tokens in one forward pass. More is faster for prompts, and takes more memory.
  std::int32_t pass_tokens = 512;
  /// The most rows of logits in one forward pass. Each takes 8 bytes per token of the vocabulary.
  std::int32_t pass_logits = 64;
  /// Of the KV cache: F16, or Q8_0, which takes 53% of that and needs a head size that 32 divides.
  DType key_type = DType::kF16;
  DType value_type = DType::kF16;
};

/// A token to append to a sequence.
struct BatchItem {
  Token token = 0;
  std::int32_t sequence = 0;
  bool wants_logits = false;
};

/// Receives the logits after item number `item` of a batch: one finite value per token of the
/// vocabulary, valid during the call. It must not change the context. A failure ends the decode.
using LogitsCallback = std::function<Status(std::size_t item, std::span<const float> logits)>;

/// The KV cache of some independent sequences, and the programs that extend them. For one thread at a
/// time; a model may have any number of contexts, and each keeps it alive.
class Context {
 public:
  /// Checks that everything fits in memory, loads the model's weights unless they are loaded, and
  /// compiles. Waits. `progress` follows the loading and can cancel it.
  static Result<Context> create(const Model& model, const ContextOptions& options = {},
                                const ProgressCallback& progress = {}) noexcept;
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// The options in effect, with `length` settled.
  const ContextOptions& options() const noexcept;

  /// Appends each token to its sequence. A batch of any length is cut into passes, and `on_logits` is
  /// called after each, in the batch's order. Waits, and allocates nothing once warm.
  ///
  /// `progress` is called between passes, counts tokens, and can cancel. After any failure, every
  /// sequence is as it was before the call. Recovering from a lost device repeats no call of `on_logits`,
  /// and reports its steps as other tasks than "decoding". If it fails, the next call tries again. An empty
  /// batch only checks that the devices are still there, and recovers if they are not.
  Status decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits = {},
                const ProgressCallback& progress = {}) noexcept;

  /// The number of tokens in a sequence; 0 if there is no such sequence.
  std::int32_t size(std::int32_t sequence) const noexcept;
  /// Keeps the first `size` tokens of a sequence, which must have that many.
  Status truncate(std::int32_t sequence, std::int32_t size) noexcept;
  Status clear(std::int32_t sequence) noexcept { return truncate(sequence, 0); }
  /// Makes sequence `to` the first `size` tokens of `from`, which is far faster than decoding them. Waits.
  /// After a failure, `to` has only what the two had in common.
  Status copy(std::int32_t from, std::int32_t to, std::int32_t size) noexcept;
  /// Until the sequence is changed, recovering from a lost device clears it instead of rebuilding it.
  void mark_spare(std::int32_t sequence) noexcept;

 private:
  class Decoder;
  explicit Context(std::unique_ptr<Decoder> decoder) noexcept;

  std::unique_ptr<Decoder> decoder_;
};

}  // namespace keel
