#include "keel/engine/context.h"

#include <algorithm>
#include <vector>

#include "cache/checkpoint_plan.h"
#include "keel/base/log.h"
#include "runtime/decoder.h"

namespace keel {

/// Keeps each sequence's tokens. The cache may hold fewer of them: after a lost device, or when the sequence
/// has gone back to a checkpoint. Those are replayed before the sequence goes on.
class Context::Sequences {
 public:
  Sequences(std::unique_ptr<engine::Decoder> decoder, HostBuffer history)
      : decoder_(std::move(decoder)),
        stride_(options().length),
        history_(std::move(history)),
        sequences_(options().sequences) {}

  const ContextOptions& options() const { return decoder_->options(); }
  std::int32_t size(std::int32_t sequence) const { return exists(sequence) ? sequences_[sequence].size : 0; }

  Status truncate(std::int32_t sequence, std::int32_t size) {
    KEEL_TRY(check_prefix(sequence, size, "keep"));
    if (size < sequences_[sequence].size) resume(sequence, size);
    sequences_[sequence].is_spare = false;
    return {};
  }

  Status copy(std::int32_t from, std::int32_t to, std::int32_t size) {
    KEEL_TRY(check_sequence(to));
    KEEL_TRY(check_prefix(from, size, "copy"));
    if (from != to) std::copy_n(history(from), size, history(to));
    // The source's own state is no checkpoint yet.
    if (decoder_->cache().position(from) == size)
      decoder_->cache().checkpoint(from, engine::CheckpointKind::kTurn);
    resume(to, size);
    sequences_[to].is_spare = false;
    return {};
  }

  void mark_spare(std::int32_t sequence) {
    if (exists(sequence)) sequences_[sequence].is_spare = true;
  }

  Status decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits,
                const ProgressCallback& progress) {
    KEEL_TRY(take_batch(batch));
    const engine::Decoder::CheckpointRule checkpoints = [this](std::int32_t sequence, std::int32_t position) {
      return checkpoint_due(sequences_[sequence], position);
    };
    engine::Decoder::Call call{batch, on_logits, progress, checkpoints};
    const auto work = [&](bool is_fresh) -> Status {
      KEEL_TRY(catch_up(is_fresh, call));
      if (batch.empty()) return decoder_->ping();
      for (const BatchItem& item : batch) keep_start(item.sequence);
      return decoder_->decode(call);
    };
    Status outcome = decoder_->with_devices(
        progress, [&] { return prepare_recovery(); }, work);
    for (const BatchItem& item : batch) {
      Sequence& sequence = sequences_[item.sequence];
      sequence.size = sequence.end = outcome.ok() ? sequence.end : sequence.size;
    }
    return outcome;
  }

 private:
  struct Sequence {
    std::int32_t size = 0;
    std::int32_t end = 0;  ///< Its size after the current call. Between calls it is the same as `size`.
    bool is_spare = false;
    bool keeps_start = false;  ///< Whether the current call has yet to take a checkpoint where it begins.
  };

  Token* history(std::int32_t sequence) {
    return reinterpret_cast<Token*>(history_.mutable_data()) + stride_ * sequence;
  }

  bool exists(std::int32_t sequence) const { return sequence >= 0 && sequence < options().sequences; }

  Status check_sequence(std::int32_t sequence) const {
    if (exists(sequence)) return {};
    return error(StatusCode::kOutOfRange, "there is no sequence {}: the context has sequences 0 to {}",
                 sequence, options().sequences - 1);
  }

  Status check_prefix(std::int32_t sequence, std::int32_t size, std::string_view verb) const {
    KEEL_TRY(check_sequence(sequence));
    if (size >= 0 && size <= sequences_[sequence].size) return {};
    return error(StatusCode::kOutOfRange, "cannot {} {} tokens of sequence {}, which has {}", verb, size,
                 sequence, sequences_[sequence].size);
  }

  void resume(std::int32_t sequence, std::int32_t size) {
    engine::CacheManager& cache = decoder_->cache();
    cache.resume(sequence, {}, cache.match({}, {history(sequence), static_cast<std::size_t>(size)}));
    sequences_[sequence].size = sequences_[sequence].end = size;
  }

  /// Checks the batch, and writes its tokens beyond the sizes of their sequences.
  Status take_batch(std::span<const BatchItem> batch) {
    for (const BatchItem& item : batch) {
      KEEL_TRY(check_sequence(item.sequence));
      KEEL_TRY(decoder_->model().check_token(item.token));
    }
    for (const BatchItem& item : batch) {
      Sequence& sequence = sequences_[item.sequence];
      if (sequence.end == options().length) return refuse_length(batch, item.sequence);
      history(item.sequence)[sequence.end++] = item.token;
    }
    for (const BatchItem& item : batch) {
      Sequence& sequence = sequences_[item.sequence];
      sequence.is_spare = false;
      sequence.keeps_start = sequence.end > sequence.size + 1;
    }
    return {};
  }

  Status refuse_length(std::span<const BatchItem> batch, std::int32_t sequence) {
    for (const BatchItem& item : batch) sequences_[item.sequence].end = sequences_[item.sequence].size;
    return error(
        StatusCode::kOutOfRange,
        "sequence {} would have {} tokens, but the context holds {}. Shorten it or use a longer context.",
        sequence, size(sequence) + std::ranges::count(batch, sequence, &BatchItem::sequence),
        options().length);
  }

  /// Callers mostly go back to the start or the end of a prompt, or by a few tokens.
  std::optional<engine::CheckpointKind> checkpoint_due(const Sequence& sequence,
                                                       std::int32_t position) const {
    using enum engine::CheckpointKind;
    if (position == sequence.size || (position == sequence.end && sequence.end > sequence.size + 1))
      return kTurn;
    if (position == sequence.end && position % engine::kAnswerInterval == 0) return kAnswer;
    if (engine::is_at_interval(decoder_->cache().layout().spec, position)) return kInterval;
    return std::nullopt;
  }

  void keep_start(std::int32_t sequence) {
    if (std::exchange(sequences_[sequence].keeps_start, false))
      decoder_->cache().checkpoint(sequence, engine::CheckpointKind::kTurn);
  }

  /// Clears the spare sequences, and returns the length that the others need.
  std::int32_t prepare_recovery() {
    std::int32_t longest = options().min_length;
    for (Sequence& sequence : sequences_) {
      if (sequence.is_spare) sequence.size = sequence.end = 0;
      longest = std::max(longest, sequence.end);
    }
    return longest;
  }

  /// Replays the tokens that the cache lacks, of the sequences in the call. After a loss, and for an empty
  /// batch, it does so for all sequences.
  Status catch_up(bool is_fresh, const engine::Decoder::Call& call) {
    const bool takes_all = is_fresh || call.batch.empty();
    std::vector<BatchItem> missing;
    for (std::int32_t number = 0; number < options().sequences; ++number) {
      const Sequence& sequence = sequences_[number];
      if (!takes_all && sequence.end == sequence.size) continue;
      for (std::int32_t at = decoder_->cache().position(number); at < sequence.size; ++at)
        missing.push_back({history(number)[at], number});
    }
    if (missing.empty()) return {};
    const LogitsCallback none;
    engine::Decoder::Call replay{missing, none, call.progress, call.checkpoints, "rebuilding the KV cache"};
    KEEL_TRY(decoder_->decode(replay));
    log_message(is_fresh ? LogLevel::kInfo : LogLevel::kDebug,
                fmt::format("rebuilt the KV cache from its {} tokens", missing.size()));
    return {};
  }

  std::unique_ptr<engine::Decoder> decoder_;
  std::int64_t stride_;  ///< Of the history. It stays when the context shrinks.
  HostBuffer history_;
  std::vector<Sequence> sequences_;
};

Context::Context(std::unique_ptr<Sequences> sequences) noexcept : sequences_(std::move(sequences)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

Result<Context> Context::create(const Model& model, const ContextOptions& options,
                                const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<Context> {
    KEEL_ASSIGN(auto decoder, engine::Decoder::create(model, options, engine::Paging::kReserved, progress));
    const ContextOptions& settled = decoder->options();
    KEEL_ASSIGN(HostBuffer history, HostBuffer::allocate(sizeof(Token) * settled.length * settled.sequences));
    return Context(std::make_unique<Sequences>(std::move(decoder), std::move(history)));
  });
}

const ContextOptions& Context::options() const noexcept { return sequences_->options(); }

Status Context::decode(std::span<const BatchItem> batch, const LogitsCallback& on_logits,
                       const ProgressCallback& progress) noexcept {
  return guarded([&] { return sequences_->decode(batch, on_logits, progress); });
}

std::int32_t Context::size(std::int32_t sequence) const noexcept { return sequences_->size(sequence); }

Status Context::truncate(std::int32_t sequence, std::int32_t size) noexcept {
  return sequences_->truncate(sequence, size);
}

Status Context::copy(std::int32_t from, std::int32_t to, std::int32_t size) noexcept {
  return sequences_->copy(from, to, size);
}

void Context::mark_spare(std::int32_t sequence) noexcept { sequences_->mark_spare(sequence); }

}  // namespace keel
