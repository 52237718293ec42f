#include "cli/bench_case.h"

#include <algorithm>
#include <random>

#include "base/errors.h"
#include "cli/console.h"
#include "cli/stopwatch.h"
#include "cli/values.h"
#include "keel/engine/context.h"

namespace keel::cli {
namespace {

/// Decodes random tokens.
class Feeder {
 public:
  Feeder(const ModelInfo& model, Context& context) : model_(model), context_(context) {}

  /// Asks for the logits of the last token of each call.
  Status feed(std::int32_t count, std::int32_t per_call) {
    for (; count > 0; count -= per_call) {
      batch_.resize(std::min(count, per_call));
      for (BatchItem& item : batch_) item = {static_cast<Token>(random_() % model_.vocab_size)};
      if (context_.size(0) == 0 && model_.first_token) batch_.front().token = *model_.first_token;
      batch_.back().wants_logits = true;
      KEEL_TRY(context_.decode(batch_));
    }
    return {};
  }

 private:
  const ModelInfo& model_;
  Context& context_;
  std::minstd_rand random_;
  std::vector<BatchItem> batch_;
};

}  // namespace

std::string BenchCase::test_name() const {
  std::string name = prompt > 0 ? fmt::format("pp{}", prompt) : "";
  if (generated > 0) name += fmt::format("{}tg{}", prompt > 0 ? "+" : "", generated);
  return depth > 0 ? fmt::format("{} @ d{}", name, depth) : name;
}

Result<std::vector<std::int64_t>> time_case(const Model& model, const BenchCase& test,
                                            std::int32_t repetitions, bool warm_up) {
  const std::int64_t length = std::int64_t{test.depth} + test.prompt + test.generated;
  if (length > kMaxCount) {
    return error(StatusCode::kOutOfRange, "a context of {} tokens is beyond the limit of {}", length,
                 kMaxCount);
  }
  KEEL_ASSIGN(Context context, Context::create(model,
                                               {.length = static_cast<std::int32_t>(length),
                                                .pass_tokens = std::min(test.pass_tokens, test.batch_size),
                                                .pass_logits = 1},
                                               show_byte_progress));
  Feeder feeder(model.info(), context);
  if (warm_up) {
    KEEL_TRY(feeder.feed(test.prompt, test.batch_size));
    KEEL_TRY(feeder.feed(std::min(test.generated, 1), 1));
    KEEL_TRY(context.clear(0));
  }
  KEEL_TRY(feeder.feed(test.depth, test.batch_size));

  std::vector<std::int64_t> samples;
  while (std::ssize(samples) < repetitions) {
    show_progress({test.test_name(), samples.size(), static_cast<std::uint64_t>(repetitions)});
    KEEL_TRY(context.truncate(0, test.depth));
    const Stopwatch time;
    KEEL_TRY(feeder.feed(test.prompt, test.batch_size));
    KEEL_TRY(feeder.feed(test.generated, 1));
    samples.push_back(time.nanoseconds());
  }
  return samples;
}

}  // namespace keel::cli
