#include "cli/flags/sampling_flags.h"

#include <limits>

#include "base/strings.h"
#include "cli/flags/values.h"

namespace keel::cli {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// "15043+1", "15043-0.5" or "15043-inf".
Result<LogitBias> parse_logit_bias(std::string_view text) {
  const std::size_t sign = text.find_first_of("+-");
  if (sign != std::string_view::npos) {
    const std::optional<Token> token = parse_number<Token>(text.substr(0, sign));
    const std::optional<float> bias = parse_number<float>(text.substr(text[sign] == '+' ? sign + 1 : sign));
    if (token && bias && *bias < kInfinity) return LogitBias{*token, *bias};
  }
  return wrong_value(text, "TOKEN+BIAS or TOKEN-BIAS, such as 15043-1.5");
}

}  // namespace

void SamplingFlags::declare(CommandLine& line) {
  line.add_value("--temp,--temperature", "T", "0 takes the likeliest token (default: 0.8)",
                 into_real(temperature_, 0));
  line.add_value("--top-k", "N", "Keep the N likeliest tokens; 0 for all (default: 40)",
                 into_integer(top_k_, -1));
  line.add_value("--top-p", "P", "Keep this much probability (default: 0.95)", into_real(top_p_, 0, 1));
  line.add_value("--min-p", "P", "Least probability, over the best's (default: 0.05)",
                 into_real(min_p_, 0, 1));
  line.add_value("--repeat-last-n", "N", "Tokens that penalties see; -1 for all (default: 64)",
                 into_integer(repeat_last_n_, -1));
  line.add_value("--repeat-penalty", "X", "1 is off (default: 1)", into_real(repeat_penalty_, 0));
  line.add_value("--frequency-penalty", "X", "0 is off (default: 0)", into_real(frequency_penalty_));
  line.add_value("--presence-penalty", "X", "0 is off (default: 0)", into_real(presence_penalty_));
  line.add_value("-l,--logit-bias", "TOKEN+BIAS", "Such as 15043+1 or 15043-inf; may be repeated",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const LogitBias bias, parse_logit_bias(text));
                   logit_bias_.push_back(bias);
                   return {};
                 });
  line.add_flag("--ignore-eos", "Never choose a token that ends the text", [this] { ignore_end_ = true; });
  line.add_value("-s,--seed", "N", "Repeats a run (default: -1, random)", [this](std::string_view text) {
    seed_ = parse_number<std::uint64_t>(text);
    return seed_ || text == "-1" ? Status() : wrong_value(text, "a whole number from -1 to 2^64 - 1");
  });
  line.add_check([this] { return options({}).validate(); });
}

SamplerOptions SamplingFlags::options(const ModelInfo& model) const {
  const SamplerOptions& defaults = model.sampling;
  SamplerOptions options{.logit_bias = logit_bias_,
                         .repeat_last_n = repeat_last_n_.value_or(defaults.repeat_last_n),
                         .repeat_penalty = repeat_penalty_.value_or(defaults.repeat_penalty),
                         .frequency_penalty = frequency_penalty_.value_or(defaults.frequency_penalty),
                         .presence_penalty = presence_penalty_.value_or(defaults.presence_penalty),
                         .top_k = top_k_.value_or(defaults.top_k),
                         .top_p = top_p_.value_or(defaults.top_p),
                         .min_p = min_p_.value_or(defaults.min_p),
                         .temperature = temperature_.value_or(defaults.temperature),
                         .seed = seed_};
  if (ignore_end_) {
    for (const Token token : model.end_tokens) options.logit_bias.push_back({token, -kInfinity});
  }
  return options;
}

}  // namespace keel::cli
