#include "keel/engine/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "base/errors.h"
#include "sampling/candidates.h"

namespace keel {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Keeps an adjusted logit a number, however extreme the adjustment.
float saturate(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -kLargest, kLargest));
}

Status check_logits(std::span<const float> logits) {
  if (logits.empty() || logits.size() > std::numeric_limits<std::int32_t>::max()) {
    return error(StatusCode::kInvalidArgument, "cannot sample from {} logits", logits.size());
  }
  // Only an exponent of all ones carries into the sign bit. Fixed-size blocks let the loop vectorise.
  constexpr std::size_t kBlock = 64;
  std::size_t checked = 0;
  for (; checked + kBlock <= logits.size(); checked += kBlock) {
    std::uint32_t carries = 0;
    for (std::size_t i = 0; i < kBlock; ++i) {
      carries |= (std::bit_cast<std::uint32_t>(logits[checked + i]) & 0x7F800000U) + 0x00800000U;
    }
    if (carries >> 31 != 0) break;
  }
  for (; checked < logits.size(); ++checked) {
    if (std::isfinite(logits[checked])) continue;
    return error(
        StatusCode::kBadData,
        "the logit of token {} is {}: the model's weights are damaged. Download or convert it again.",
        checked, std::isnan(logits[checked]) ? "NaN" : "infinite");
  }
  return {};
}

std::uint64_t random_seed() {
  // Below 2^31, so that any program takes it back as its --seed.
  return std::random_device()() >> 1;
}

}  // namespace

Status SamplerOptions::validate() const noexcept {
  const auto require = [](bool holds, std::string_view name, auto value, std::string_view rule) {
    return holds ? Status()
                 : error(StatusCode::kInvalidArgument, "{} is {}, but must be {}", name, value, rule);
  };
  KEEL_TRY(require(std::isfinite(temperature), "the temperature", temperature, "a finite number"));
  KEEL_TRY(require(top_p >= 0 && top_p <= 1, "top-p", top_p, "from 0 to 1"));
  KEEL_TRY(require(min_p >= 0 && min_p <= 1, "min-p", min_p, "from 0 to 1"));
  KEEL_TRY(require(repeat_last_n >= -1, "repeat-last-n", repeat_last_n, "a number of tokens, or -1 for all"));
  KEEL_TRY(require(repeat_penalty > 0 && repeat_penalty < kInfinity, "repeat-penalty", repeat_penalty,
                   "a positive number (1 is no penalty)"));
  KEEL_TRY(
      require(std::isfinite(frequency_penalty), "frequency-penalty", frequency_penalty, "a finite number"));
  KEEL_TRY(require(std::isfinite(presence_penalty), "presence-penalty", presence_penalty, "a finite number"));
  for (const LogitBias& entry : logit_bias) {
    KEEL_TRY(require(entry.token >= 0, "a logit bias's token", entry.token, "a token id"));
    KEEL_TRY(require(entry.bias < kInfinity, "a logit bias", entry.bias, "a finite number or -inf"));
  }
  return {};
}

class Sampler::Chain {
 public:
  explicit Chain(const SamplerOptions& options)
      : options_(options),
        seed_(options.seed ? *options.seed : random_seed()),
        generator_(seed_),
        penalises_(options.repeat_last_n != 0 &&
                   (options.repeat_penalty != 1 || options.frequency_penalty != 0 ||
                    options.presence_penalty != 0)) {
    if (penalises_) history_.reserve(kReservedHistory);
  }

  Result<std::int32_t> sample(std::span<const float> logits, std::span<const std::uint8_t> allowed) {
    KEEL_TRY(check_logits(logits));
    if (!allowed.empty() && allowed.size() != logits.size())
      return error(kInvalid, "there are {} logits, but {} tokens are allowed or banned", logits.size(),
                   allowed.size());
    if (penalises_ || counts_answer_ || !options_.logit_bias.empty() || !allowed.empty()) {
      adjusted_.assign(logits.begin(), logits.end());
      for (std::size_t i = 0; i < allowed.size(); ++i)
        adjusted_[i] = allowed[i] != 0 ? logits[i] : -kInfinity;
      KEEL_TRY(apply_biases());
      const auto window = std::span(history_).last(std::min(history_.size(), window_size()));
      KEEL_TRY(apply_penalties(window, options_.repeat_penalty, !counts_answer_));
      KEEL_TRY(apply_penalties(answer_, 1, true));
      logits = adjusted_;
    }
    const bool greedy = options_.temperature <= 0;
    const std::size_t top_k = options_.top_k > 0 ? static_cast<std::size_t>(options_.top_k) : logits.size();
    candidates_.select(logits, greedy ? 1 : top_k);
    if (logits[candidates_.best()] == -kInfinity) {
      return error(StatusCode::kInvalidArgument, "the logit biases ban every token{}",
                   allowed.empty() ? "" : " that may come next");
    }
    if (greedy) return candidates_.best();
    candidates_.cut(options_.top_p, options_.min_p);
    // The standard fixes the generator's output, but not what its distributions make of it.
    return candidates_.draw(options_.temperature, static_cast<double>(generator_() >> 11) * 0x1p-53);
  }

  Status accept(std::span<const std::int32_t> tokens) {
    for (const std::int32_t token : tokens) {
      if (token < 0) return error(StatusCode::kInvalidArgument, "{} is not a token id", token);
    }
    if (counts_answer_) answer_.insert(answer_.end(), tokens.begin(), tokens.end());
    if (!penalises_) return {};
    if (history_.size() / 2 > window_size()) {
      history_.erase(history_.begin(), history_.end() - static_cast<std::ptrdiff_t>(window_size()));
    }
    history_.insert(history_.end(), tokens.begin(), tokens.end());
    return {};
  }

  Status start_answer() {
    answer_.clear();
    counts_answer_ = options_.frequency_penalty != 0 || options_.presence_penalty != 0;
    if (counts_answer_) answer_.reserve(kReservedHistory);
    return {};
  }

  void reset() {
    history_.clear();
    answer_.clear();
    counts_answer_ = false;
    generator_.seed(seed_);
  }

  std::uint64_t seed() const { return seed_; }

 private:
  static constexpr std::size_t kReservedHistory = 8192;

  std::size_t window_size() const {
    return options_.repeat_last_n < 0 ? std::numeric_limits<std::size_t>::max()
                                      : static_cast<std::size_t>(options_.repeat_last_n);
  }

  Status check_token(std::string_view role, std::int32_t token) const {
    if (static_cast<std::size_t>(token) < adjusted_.size()) return {};
    return error(StatusCode::kOutOfRange, "the {} token {} is outside the vocabulary of {}", role, token,
                 adjusted_.size());
  }

  Status apply_biases() {
    for (const auto [token, bias] : options_.logit_bias) {
      KEEL_TRY(check_token("biased", token));
      float& logit = adjusted_[token];
      const bool banned = bias == -kInfinity || logit == -kInfinity;
      logit = banned ? -kInfinity : saturate(static_cast<double>(logit) + bias);
    }
    return {};
  }

  /// Applies this repetition penalty to the tokens, and with `subtracts` the other two penalties.
  Status apply_penalties(std::span<const std::int32_t> window, float repeat_penalty, bool subtracts) {
    if (!penalises_ && !counts_answer_) return {};
    for (const std::int32_t token : window) KEEL_TRY(check_token("accepted", token));
    counts_.resize(adjusted_.size());
    for (const std::int32_t token : window) ++counts_[token];
    for (const std::int32_t token : window) {
      const double count = std::exchange(counts_[token], 0);
      const double logit = adjusted_[token];
      if (count == 0 || logit == -kInfinity) continue;
      const double scaled = logit > 0 ? logit / repeat_penalty : logit * repeat_penalty;
      adjusted_[token] = saturate(
          subtracts ? scaled - count * options_.frequency_penalty - options_.presence_penalty : scaled);
    }
    return {};
  }

  SamplerOptions options_;
  std::uint64_t seed_;
  std::mt19937_64 generator_;
  bool penalises_;
  bool counts_answer_ = false;
  std::vector<std::int32_t> answer_;   ///< The tokens since `start_answer`.
  std::vector<std::int32_t> history_;  ///< Ends with the window, and is cut back when twice as long.
  std::vector<std::uint32_t> counts_;  ///< By token; all zero between calls.
  std::vector<float> adjusted_;
  engine::Candidates candidates_;
};

Sampler::Sampler(std::unique_ptr<Chain> chain) noexcept : chain_(std::move(chain)) {}
Sampler::Sampler(Sampler&& other) noexcept = default;
Sampler& Sampler::operator=(Sampler&& other) noexcept = default;
Sampler::~Sampler() = default;

Result<Sampler> Sampler::create(const SamplerOptions& options) noexcept {
  KEEL_TRY(options.validate());
  return guarded([&]() -> Result<Sampler> { return Sampler(std::make_unique<Chain>(options)); });
}

Result<std::int32_t> Sampler::sample(std::span<const float> logits,
                                     std::span<const std::uint8_t> allowed) noexcept {
  return guarded([&] { return chain_->sample(logits, allowed); });
}

Status Sampler::accept(std::span<const std::int32_t> tokens) noexcept {
  return guarded([&] { return chain_->accept(tokens); });
}

Status Sampler::start_answer() noexcept {
  return guarded([&] { return chain_->start_answer(); });
}

void Sampler::reset() noexcept { chain_->reset(); }

std::uint64_t Sampler::seed() const noexcept { return chain_->seed(); }

}  // namespace keel
