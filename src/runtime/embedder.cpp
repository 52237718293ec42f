#include "keel/engine/embedder.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "models/embedding.h"
#include "os/turns.h"
#include "runtime/context_plan.h"
#include "runtime/recovery.h"
#include "runtime/text_framer.h"

namespace keel {

using engine::PackedText;
using engine::TextFramer;
using engine::TextPacker;

class Embedder::State {
 public:
  State(std::shared_ptr<engine::ModelState> model, const EmbedderOptions& options, models::EmbeddingHead head)
      : model_(std::move(model)), options_(options), head_(std::move(head)) {}

  const EmbedderOptions& options() const { return options_; }
  std::int32_t dimensions() const { return static_cast<std::int32_t>(head_.output_size()); }

  Status load(const ProgressCallback& progress) {
    KEEL_ASSIGN(auto runtime, create_runtime(options_.pass_tokens, progress));
    options_.length = runtime->layout.options.length;
    slot_->exchange(std::move(runtime));
    const std::lock_guard lock(model_->placement_mutex);
    std::erase_if(model_->slots, [](const auto& slot) { return slot.expired(); });
    model_->slots.push_back(slot_);
    model_->model.remember_contents(false);
    return {};
  }

  /// Checks that the call suits the model.
  Result<TextFramer> begin(ModelTask task, const EmbedOptions& options) const {
    if ((model_->info.task == ModelTask::kRerank) != (task == ModelTask::kRerank)) {
      return Status(
          StatusCode::kUnsupported,
          task == ModelTask::kRerank
              ? "this model gives vectors, and reranking needs a cross-encoder"
              : "this model is a reranker, which scores documents for a query and gives no vectors");
    }
    if (task == ModelTask::kEmbed && (options.dimensions < 0 || options.dimensions > dimensions()))
      return error(kInvalid, "dimensions must be from 1 to the model's {}, not {}", dimensions(),
                   options.dimensions);
    return TextFramer::create(*model_, options_.length, options);
  }

  /// `frame(number)` makes each text.
  template <class Frame>
  Result<Embeddings> run(std::size_t count, Frame frame, const EmbedOptions& options,
                         const ProgressCallback& progress) {
    const std::optional<models::EmbeddingSpec>& own = model_->model.spec().embedding;
    const bool reranks = model_->info.task == ModelTask::kRerank;
    const bool normalizes = !reranks && options.normalize.value_or(!own || own->normalizes);
    Embeddings result{
        static_cast<std::size_t>(options.dimensions > 0 && !reranks ? options.dimensions : dimensions())};
    std::vector<PackedText> texts(count);
    for (std::size_t number = 0; number < count; ++number) {
      KEEL_ASSIGN(texts[number], frame(number));
      result.token_count += texts[number].tokens.size();
    }
    result.values.resize(count * result.dimensions);
    std::uint64_t done = 0;
    for (TextPacker packer(texts); !packer.is_done();) {
      if (done > 0 && progress && !progress({"embedding", done, result.token_count}))
        return Status(StatusCode::kCancelled, "embedding was cancelled");
      const TextPacker::Pass pass = packer.next(options_.pass_tokens);
      KEEL_ASSIGN(std::vector<std::vector<float>> pooled, run_pass(texts, pass, progress));
      for (std::size_t place = 0; place < pooled.size(); ++place) {
        const std::size_t text = pass.places[place].text;
        KEEL_TRY(finish(std::move(pooled[place]), normalizes,
                        std::span(result.values).subspan(text * result.dimensions, result.dimensions)));
        done += texts[text].tokens.size();
      }
    }
    return result;
  }

 private:
  Result<std::unique_ptr<engine::Runtime>> create_runtime(std::int32_t slots,
                                                          const ProgressCallback& progress) const {
    return engine::create_recovering(*model_, {.length = options_.length, .pass_tokens = slots},
                                     engine::Paging::kPacked, progress);
  }

  /// Returns the pooled hidden states of each text. It first makes room for the pass, or replaces a lost
  /// device.
  Result<std::vector<std::vector<float>>> run_pass(std::span<const PackedText> texts,
                                                   const TextPacker::Pass& pass,
                                                   const ProgressCallback& progress) {
    const std::lock_guard turn(turns_);
    std::unique_ptr<engine::Runtime> runtime = slot_->exchange(nullptr);
    Status outcome;
    for (int recoveries = 0; recoveries <= engine::kMaxRecoveries; ++recoveries) {
      if (!runtime || runtime->packed_batch->most_slots() < pass.slots) {
        runtime.reset();
        KEEL_ASSIGN(runtime, create_runtime(std::max(pass.slots, options_.pass_tokens), progress));
      }
      KEEL_TRY(runtime->packed_batch->fill(texts, pass, *options_.pooling));
      outcome = runtime->runner->run(runtime->packed_batch->request());
      if (outcome.code() != StatusCode::kUnavailable) break;
      runtime.reset();
    }
    std::vector<std::vector<float>> pooled;
    while (outcome.ok() && pooled.size() < pass.places.size())
      pooled.push_back(runtime->packed_batch->pooled(pooled.size()));
    slot_->exchange(std::move(runtime));
    KEEL_TRY(model_->model.verify());  // First, as a changed file would be the cause of any other failure.
    KEEL_TRY(outcome);
    return pooled;
  }

  Status finish(std::vector<float> pooled, bool normalizes, std::span<float> out) const {
    constexpr double kLeastNorm = 1e-12;
    const std::vector<float> whole = head_.apply(std::move(pooled));
    std::copy_n(whole.begin(), out.size(), out.begin());
    double squares = 0;
    for (const double value : out) squares += value * value;
    if (!std::isfinite(squares)) {
      return error(StatusCode::kBadData,
                   "{}: the result is NaN or infinite. The weights are damaged, or their values overflow. "
                   "Download or convert the model again.",
                   model_->model.file().path())
          .with_cause(Cause::kLogitsNotFinite);
    }
    const double norm = normalizes ? std::max(std::sqrt(squares), kLeastNorm) : 1;
    for (float& value : out) value = static_cast<float>(value / norm);
    return {};
  }

  std::shared_ptr<engine::ModelState> model_;
  EmbedderOptions options_;
  models::EmbeddingHead head_;
  std::shared_ptr<engine::RuntimeSlot> slot_ = std::make_shared<engine::RuntimeSlot>();
  Turns turns_;
};

Result<Embedder> Embedder::create(const Model& model, const EmbedderOptions& options,
                                  const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<Embedder> {
    const std::shared_ptr<engine::ModelState>& shared = engine::ModelState::shared(model);
    const models::ModelSpec& spec = shared->model.spec();
    EmbedderOptions settled = options;
    if (!settled.pooling && spec.embedding) settled.pooling = spec.embedding->pooling;
    if (!settled.pooling) {
      return error(StatusCode::kUnsupported,
                   "this {} model does not say how to make one vector of a text. Choose an embedding model, "
                   "or a pooling: mean, cls or last.",
                   spec.architecture)
          .with_cause(Cause::kNoPooling);
    }
    if (*settled.pooling < Pooling::kMean || *settled.pooling > Pooling::kLast)
      return error(kInvalid, "there is no pooling {}", static_cast<int>(*settled.pooling));
    KEEL_TRY(engine::check_trained_length(*shared, options.length));
    KEEL_ASSIGN(models::EmbeddingHead head, models::EmbeddingHead::load(shared->model.file(), spec));
    auto state = std::make_shared<State>(shared, settled, std::move(head));
    KEEL_TRY(state->load(progress));
    return Embedder(std::move(state));
  });
}

const EmbedderOptions& Embedder::options() const noexcept { return state_->options(); }
std::int32_t Embedder::dimensions() const noexcept { return state_->dimensions(); }

Result<Embeddings> Embedder::embed(std::span<const std::string_view> texts, const EmbedOptions& options,
                                   const ProgressCallback& progress) const noexcept {
  return guarded([&]() -> Result<Embeddings> {
    KEEL_ASSIGN(const TextFramer framer, state_->begin(ModelTask::kEmbed, options));
    const auto frame = [&](std::size_t number) { return framer.text(texts[number], number); };
    return state_->run(texts.size(), frame, options, progress);
  });
}

Result<Embeddings> Embedder::embed_tokens(std::span<const std::vector<Token>> texts,
                                          const EmbedOptions& options,
                                          const ProgressCallback& progress) const noexcept {
  return guarded([&]() -> Result<Embeddings> {
    if (!options.prompt_name.value_or("").empty())
      return Status(kInvalid, "a prompt can be put only in front of a text, and not of ids");
    KEEL_ASSIGN(const TextFramer framer, state_->begin(ModelTask::kEmbed, options));
    const auto frame = [&](std::size_t number) { return framer.tokens(texts[number], number); };
    return state_->run(texts.size(), frame, options, progress);
  });
}

Result<Embeddings> Embedder::rerank(std::string_view query, std::span<const std::string_view> documents,
                                    const EmbedOptions& options,
                                    const ProgressCallback& progress) const noexcept {
  return guarded([&]() -> Result<Embeddings> {
    KEEL_ASSIGN(const TextFramer framer, state_->begin(ModelTask::kRerank, options));
    KEEL_ASSIGN(const std::vector<Token> first, framer.query(query));
    const auto frame = [&](std::size_t number) { return framer.pair(first, documents[number], number); };
    return state_->run(documents.size(), frame, options, progress);
  });
}

}  // namespace keel
