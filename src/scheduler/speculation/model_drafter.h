#pragma once

#include <memory>
#include <vector>

#include "runtime/decoder.h"
#include "scheduler/speculation/drafter.h"
#include "scheduler/speculation/hidden_rows.h"

namespace keel::engine {

/// Guesses with a draft model or an MTP head, which has a decoder and a cache of its own. It takes the
/// likeliest token, and that token's probability is its confidence.
///
/// Its cache takes only the request's own tokens for good. A draft model reads them when it is asked to
/// draft. A head must read them as they come, because it needs the model's hidden state before each.
class ModelDrafter final : public Drafter {
 public:
  /// `target` has the options in effect for the model that it drafts for.
  static Result<std::unique_ptr<ModelDrafter>> create(const Model& model, const ContextOptions& target,
                                                      std::int32_t target_vocab_size,
                                                      const ProgressCallback& progress);
  ModelDrafter(std::unique_ptr<Decoder> decoder, std::int32_t target_vocab_size, HostBuffer hidden);

  bool is_costly() const override { return true; }
  float expected_chance(std::size_t level) const override;
  Result<bool> extend(std::span<Draft* const> drafts) override;
  void finish() override;
  Status observe(const Request& request, std::int32_t position, std::span<const float> hidden) override;
  void release(const Request& request) override;

 private:
  struct Slot {
    const Request* request = nullptr;  ///< Null until its sequence has been started.
    /// The request's position at which the sequence starts. A head leaves out a cached prompt that it has not
    /// seen, which RoPE allows because only distances matter to it.
    std::int32_t offset = 0;
    HiddenRows rows;
    Draft* draft = nullptr;       ///< In this step.
    std::span<float> own_hidden;  ///< The head's last output, which stands in for the model's in a draft.
  };

  bool is_head() const { return decoder_->model().model.is_prediction_head(); }
  CacheManager& cache() { return decoder_->cache(); }
  /// In the request's terms.
  std::int32_t position(const Request& request) {
    return slots_[request.sequence].offset + cache().position(request.sequence);
  }
  /// Resumes at what is cached of the request's first tokens.
  void start(const Request& request, std::int32_t tokens);
  /// Whether the sequence can grow to this position. It takes the pages off `free_pages`.
  bool reserve(const Request& request, std::int32_t end, std::int64_t& free_pages);
  void add(const Request& request, std::int32_t position, Token token, bool wants_logits);
  /// Adds the request's tokens up to this position.
  void add_known(const Request& request, std::int32_t end);
  Status decode();
  void guess(Draft& draft, std::span<const float> logits) const;

  std::unique_ptr<Decoder> decoder_;
  std::int32_t vocab_size_;  ///< What the two models have in common.
  HostBuffer hidden_;        ///< Behind the slots' rows.
  std::vector<Slot> slots_;
  std::vector<BatchItem> batch_;
  std::vector<std::int32_t> positions_;  ///< Of its items, in their requests.
  std::int32_t drafted_ = 0;             ///< The tokens that the cache is to take back in this step.
};

}  // namespace keel::engine
