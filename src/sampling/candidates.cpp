#include "sampling/candidates.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>

namespace keel::engine {
namespace {

/// e^x for x <= 0, to a relative 1e-11. `std::exp` differs in its last bit between C libraries.
double portable_exp(double x) {
  if (x < -700) return 0;
  // x = k ln 2 + r with |r| <= ln 2 / 2, where ten terms of the Taylor series are enough.
  constexpr std::array kCoefficients = {1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
                                        1.0 / 24,     1.0 / 6,     1.0 / 2,    1.0,       1.0};
  const auto k = static_cast<std::int64_t>(x * std::numbers::log2e - 0.5);
  const double r = x - static_cast<double>(k) * std::numbers::ln2;
  double series = 0;
  for (const double coefficient : kCoefficients) series = series * r + coefficient;
  return series * std::bit_cast<double>(static_cast<std::uint64_t>(k + 1023) << 52);
}

}  // namespace

void Candidates::select(std::span<const float> logits, std::size_t count) {
  count = std::min(count, logits.size());
  list_.resize(count);
  for (std::size_t i = 0; i < count; ++i) list_[i] = {logits[i], static_cast<std::int32_t>(i)};
  if (count < logits.size()) {
    // The heap's top is the worst token kept, and few logits beat it.
    std::make_heap(list_.begin(), list_.end());
    float worst = list_.front().logit;
    for (std::size_t i = count; i < logits.size(); ++i) {
      if (logits[i] <= worst) continue;
      std::pop_heap(list_.begin(), list_.end());
      list_.back() = {logits[i], static_cast<std::int32_t>(i)};
      std::push_heap(list_.begin(), list_.end());
      worst = list_.front().logit;
    }
    std::sort(list_.begin(), list_.end());
  }
  best_ = *std::min_element(list_.begin(), list_.end());
}

double Candidates::weigh(double temperature) {
  double total = 0;
  for (Candidate& candidate : list_) {
    candidate.weight = portable_exp((static_cast<double>(candidate.logit) - best_.logit) / temperature);
    total += candidate.weight;
  }
  return total;
}

void Candidates::cut(double top_p, double min_p) {
  if (top_p >= 1 && min_p <= 0) return;
  const double total = weigh(1);
  // Both cuts keep a prefix of the sorted list, so the cheap one goes first. Tokens below this weight
  // hold less than 1 - top_p between them, and need not be sorted either.
  const double negligible = total * (1 - top_p) / static_cast<double>(list_.size());
  const double lightest = std::min(1.0, std::max(min_p, negligible));
  std::erase_if(list_, [&](const Candidate& candidate) { return candidate.weight < lightest; });
  if (top_p >= 1) return;

  std::sort(list_.begin(), list_.end());
  std::size_t kept = 1;
  for (double mass = list_.front().weight; kept < list_.size() && mass < top_p * total; ++kept) {
    mass += list_[kept].weight;
  }
  list_.resize(kept);
}

std::int32_t Candidates::draw(double temperature, double position) {
  const double target = position * weigh(temperature);
  double mass = 0;
  for (const Candidate& candidate : list_) {
    mass += candidate.weight;
    if (mass > target) return candidate.token;
  }
  return best();
}

}  // namespace keel::engine
