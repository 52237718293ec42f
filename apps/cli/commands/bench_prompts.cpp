#include "cli/commands/bench_prompts.h"

#include <cmath>

#include "base/errors.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "keel/engine/chat.h"
#include "os/text_file.h"
#include "runtime/decoder.h"

namespace keel::cli {
namespace {

struct TimedAnswers {
  // Of the last repetition:
  std::vector<Token> tokens;
  std::int32_t drafted_count = 0;
  std::int32_t accepted_count = 0;
  // Of all together:
  double timed_tokens = 0;
  double seconds = 0;

  double rate() const { return seconds > 0 ? timed_tokens / seconds : 0; }
};

/// The text is a user's message if the model has a chat template, and otherwise the start of a text.
Result<std::vector<Token>> read_prompt(const Model& model, const std::string& path) {
  KEEL_ASSIGN(const std::string text, read_on_leader([&] { return text::read_prompt_file(path); }));
  if (!engine::ModelState::of(model).model.file().metadata().contains("tokenizer.chat_template"))
    return model.tokenize(text);
  KEEL_ASSIGN(GenerationRequest request, prepare_chat(model, {.messages = {{"user", text}}}));
  return std::move(request.prompt);
}

Result<TimedAnswers> time_answers(const Model& model, const ContextOptions& options,
                                  const GenerationRequest& request, std::int32_t repetitions) {
  TimedAnswers timed;
  if (!is_leader()) {
    KEEL_ASSIGN(const auto decoder, engine::Decoder::create(model, options, engine::Paging::kShared, {}));
    KEEL_TRY(decoder->follow());
    return timed;
  }
  KEEL_ASSIGN(Generator generator, Generator::create(model, options, show_byte_progress));
  for (std::int32_t repetition = 0; repetition < repetitions; ++repetition) {
    timed.tokens.clear();
    KEEL_TRY(generator.add(request).status());
    // The prompt's pass gives the first token, so the clock starts there.
    for (double last = 0; generator.pending() > 0;) {
      KEEL_ASSIGN(const auto results, generator.step(show_progress));
      for (const Generated& result : results) {
        KEEL_TRY(result.failure);
        timed.tokens.push_back(result.token);
        timed.drafted_count = result.drafted_count;
        timed.accepted_count = result.accepted_count;
        const double before = std::exchange(last, result.seconds);
        if (result.token_count <= 1) continue;
        timed.seconds += last - before;
        ++timed.timed_tokens;
      }
    }
  }
  return timed;
}

double two_decimals(double value) { return std::round(value * 100) / 100; }

}  // namespace

Result<Row> time_prompt(const Model& model, const BenchFlags& flags, const BenchCase& test,
                        const std::string& path) {
  GenerationRequest request{.sampling = {.temperature = 0}, .max_tokens = test.generated};
  KEEL_ASSIGN(request.prompt, read_prompt(model, path));
  const std::int64_t length =
      std::min<std::int64_t>(std::ssize(request.prompt) + test.generated, model.info().context_length);
  ContextOptions options{.length = static_cast<std::int32_t>(length),
                         .pass_tokens = std::min(test.pass_tokens, test.batch_size),
                         .key_type = test.key_type,
                         .value_type = test.value_type,
                         .speculation = {.types = "none"}};
  KEEL_ASSIGN(const TimedAnswers plain, time_answers(model, options, request, flags.repetitions));
  KEEL_ASSIGN(options, flags.speculation.added_to(options));
  KEEL_ASSIGN(const TimedAnswers drafted, time_answers(model, options, request, flags.repetitions));
  if (!is_leader()) return Row();
  return Row{{"model", test.model},
             {"devices", test.devices},
             {"threads", test.threads, Align::kRight},
             {"n_ubatch", options.pass_tokens, Align::kRight},
             {"type_k", info(test.key_type).name},
             {"type_v", info(test.value_type).name},
             {"prompt", path},
             {"n_prompt", request.prompt.size(), Align::kRight},
             {"n_gen", plain.tokens.size(), Align::kRight},
             {"plain_ts", two_decimals(plain.rate()), Align::kRight},
             {"speculative_ts", two_decimals(drafted.rate()), Align::kRight},
             {"speed_up", plain.rate() > 0 ? Cell(two_decimals(drafted.rate() / plain.rate())) : Cell(),
              Align::kRight},
             {"draft_n", drafted.drafted_count, Align::kRight},
             {"draft_n_accepted", drafted.accepted_count, Align::kRight},
             {"same_text", plain.tokens == drafted.tokens}};
}

}  // namespace keel::cli
