#include "cli/commands/bench_case.h"

#include <algorithm>
#include <random>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/stopwatch.h"
#include "keel/engine/context.h"

namespace keel::cli {
namespace {

/// Decodes random tokens.
class Feeder {
 public:
  Feeder(const ModelInfo& model, Context& context) : model_(model), context_(context) {}

  /// Appends to each sequence in turn, and asks for the logits of the last token of each call.
  Status prompt(std::int32_t count, std::int32_t per_call) {
    for (std::int32_t sequence = 0; sequence < context_.options().sequences; ++sequence) {
      for (std::int32_t left = count; left > 0; left -= per_call) {
        batch_.resize(std::min(left, per_call));
        for (BatchItem& item : batch_) item = {random_token(), sequence};
        batch_.front().token = next_token(sequence);
        batch_.back().wants_logits = true;
        KEEL_TRY(context_.decode(batch_));
      }
    }
    return {};
  }

  /// Each call appends one token to every sequence.
  Status generate(std::int32_t count) {
    for (; count > 0; --count) {
      batch_.clear();
      for (std::int32_t sequence = 0; sequence < context_.options().sequences; ++sequence)
        batch_.push_back({next_token(sequence), sequence, true});
      KEEL_TRY(context_.decode(batch_));
    }
    return {};
  }

  Status truncate(std::int32_t size) {
    for (std::int32_t sequence = 0; sequence < context_.options().sequences; ++sequence)
      KEEL_TRY(context_.truncate(sequence, size));
    return context_.decode({});  // Any replay must not count towards the next run's time.
  }

 private:
  Token random_token() { return static_cast<Token>(random_() % model_.vocab_size); }
  Token next_token(std::int32_t sequence) {
    return context_.size(sequence) == 0 && model_.first_token ? *model_.first_token : random_token();
  }

  const ModelInfo& model_;
  Context& context_;
  std::minstd_rand random_;
  std::vector<BatchItem> batch_;
};

Result<std::vector<std::int64_t>> time_runs(const Model& model, Context& context, const BenchCase& test,
                                            std::int32_t repetitions, bool warm_up) {
  Feeder feeder(model.info(), context);
  if (warm_up) {
    KEEL_TRY(feeder.prompt(test.prompt, test.batch_size));
    KEEL_TRY(feeder.generate(std::min(test.generated, 1)));
    KEEL_TRY(feeder.truncate(0));
  }
  KEEL_TRY(feeder.prompt(test.depth, test.batch_size));

  std::vector<std::int64_t> samples;
  while (std::ssize(samples) < repetitions) {
    show_progress({test.test_name(), samples.size(), static_cast<std::uint64_t>(repetitions)});
    KEEL_TRY(feeder.truncate(test.depth));
    const Stopwatch time;
    KEEL_TRY(feeder.prompt(test.prompt, test.batch_size));
    KEEL_TRY(feeder.generate(test.generated));
    samples.push_back(time.nanoseconds());
  }
  return samples;
}

}  // namespace

std::string cache_type_name(DType dtype) { return ascii_lower(info(dtype).name); }

std::string BenchCase::test_name() const {
  std::string name = prompt > 0 ? fmt::format("pp{}", prompt) : "";
  if (generated > 0) name += fmt::format("{}tg{}", prompt > 0 ? "+" : "", generated);
  if (sequences > 1) name += fmt::format(" x{}", sequences);
  return depth > 0 ? fmt::format("{} @ d{}", name, depth) : name;
}

Result<std::vector<std::int64_t>> time_case(const Model& model, const BenchCase& test,
                                            std::int32_t repetitions, bool warm_up) {
  const std::int64_t length = std::int64_t{test.depth} + test.prompt + test.generated;
  if (length > kMaxCount) {
    return error(StatusCode::kOutOfRange, "a context of {} tokens is beyond the limit of {}", length,
                 kMaxCount);
  }
  const ContextOptions options{.length = static_cast<std::int32_t>(length),
                               .sequences = test.sequences,
                               .pass_tokens = std::min(test.pass_tokens, test.batch_size),
                               .pass_logits = test.sequences,
                               .key_type = test.key_type,
                               .value_type = test.value_type};
  KEEL_ASSIGN(Context context, Context::create(model, options, show_byte_progress));
  auto times = guarded([&] { return time_runs(model, context, test, repetitions, warm_up); });
  if (!times.ok()) cancel_job(times.status());
  return times;
}

}  // namespace keel::cli
