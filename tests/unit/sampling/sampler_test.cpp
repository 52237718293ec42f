#include "keel/engine/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <new>
#include <numeric>
#include <random>
#include <set>

#include "support/status_checks.h"

namespace {
std::size_t allocations = 0;
}  // namespace

// These replace the allocator, to count its calls.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(std::max<std::size_t>(size, 1));
}
void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace keel {
namespace {

using test::fails_with;
using test::must;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kLargest = std::numeric_limits<float>::max();

SamplerOptions no_cuts() { return {.top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1, .seed = 1}; }

std::vector<float> logs_of(std::vector<float> probabilities) {
  for (float& value : probabilities) value = std::log(value);
  return probabilities;
}

std::vector<int> draws(const SamplerOptions& options, const std::vector<float>& logits, int count) {
  Sampler sampler = must(Sampler::create(options));
  std::vector<int> tokens(count);
  for (int& token : tokens) token = must(sampler.sample(logits));
  return tokens;
}

std::set<int> reachable(const SamplerOptions& options, const std::vector<float>& logits) {
  const std::vector<int> tokens = draws(options, logits, 2000);
  return {tokens.begin(), tokens.end()};
}

int greedy(SamplerOptions options, const std::vector<std::int32_t>& history,
           const std::vector<float>& logits) {
  options.temperature = 0;
  Sampler sampler = must(Sampler::create(options));
  for (const std::int32_t token : history) must(sampler.accept(token));
  return must(sampler.sample(logits));
}

TEST(Sampler, GreedyTakesTheFirstOfTheBest) { EXPECT_EQ(greedy({}, {}, {1, 3, -2, 3}), 1); }

TEST(Sampler, DrawsFromTheSoftmaxAtItsTemperature) {
  SamplerOptions options = no_cuts();
  options.temperature = 0.5F;
  const std::vector<int> tokens = draws(options, logs_of({1, 3, 2}), 14000);
  // Within four standard deviations of 1 : 9 : 4.
  EXPECT_NEAR(std::count(tokens.begin(), tokens.end(), 0), 1000, 122);
  EXPECT_NEAR(std::count(tokens.begin(), tokens.end(), 1), 9000, 227);
}

TEST(Sampler, CutsInOrderAndBeforeTheTemperature) {
  const std::vector<float> logits = logs_of({0.1F, 0.4F, 0.2F, 0.3F});
  const auto kept = [&](int top_k, float top_p, float min_p) {
    return reachable({.top_k = top_k, .top_p = top_p, .min_p = min_p, .temperature = 100, .seed = 1}, logits);
  };
  EXPECT_EQ(kept(99, 1, 0), (std::set{0, 1, 2, 3}));
  EXPECT_EQ(kept(2, 1, 0), (std::set{1, 3}));
  EXPECT_EQ(kept(0, 0.75F, 0), (std::set{1, 2, 3}));
  EXPECT_EQ(kept(3, 0.75F, 0), (std::set{1, 3}));        // Top-p sees what top-k left.
  EXPECT_EQ(kept(0, 0.75F, 0.3F), (std::set{1, 2, 3}));  // It also sees what min-p will drop.
  EXPECT_EQ(kept(0, 1, 0.6F), (std::set{1, 3}));
  EXPECT_EQ(kept(0, 0, 0), (std::set{1}));
  EXPECT_EQ(kept(0, 1, 1), (std::set{1}));
}

TEST(Sampler, AgreesWithAPlainSortOfEveryToken) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<float> logits(1 + random() % 300);
    for (float& logit : logits) logit = static_cast<float>(random() % 64) / 4;
    const SamplerOptions options = {.top_k = static_cast<int>(random() % 3 * (random() % 60)),
                                    .top_p = static_cast<float>(random() % 997) / 997,
                                    .min_p = static_cast<float>(random() % 3) / 50,
                                    .seed = round};
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](int a, int b) { return std::pair(-logits[a], a) < std::pair(-logits[b], b); });
    const auto weight = [&](std::size_t i, double heat) {
      return std::exp((logits[order[i]] - logits[order[0]]) / heat);
    };
    const auto prefix_with = [&](double share, double heat) {
      double total = 0;
      for (std::size_t i = 0; i < order.size(); ++i) total += weight(i, heat);
      std::size_t length = 1;
      for (double mass = 1; mass < share * total; ++length) mass += weight(length, heat);
      return length;
    };
    if (options.top_k > 0) order.resize(std::min<std::size_t>(order.size(), options.top_k));
    order.resize(prefix_with(options.top_p, 1));
    while (weight(order.size() - 1, 1) < options.min_p) order.pop_back();
    const double position = static_cast<double>(std::mt19937_64(round)() >> 11) * 0x1p-53;
    EXPECT_EQ(draws(options, logits, 1)[0], order[prefix_with(position, options.temperature) - 1]) << round;
  }
}

TEST(Sampler, PenalisesTokensInTheWindow) {
  EXPECT_EQ(greedy({.repeat_penalty = 2}, {0, 0}, {4, 2.1F}), 1);
  EXPECT_EQ(greedy({.repeat_penalty = 2}, {0, 0}, {4, 1.9F}), 0);
  EXPECT_EQ(greedy({.repeat_penalty = 2}, {0}, {-1, -1.9F}), 1);
  EXPECT_EQ(greedy({.frequency_penalty = 1, .presence_penalty = 0.5F}, {0, 0}, {4, 1.6F}), 1);
  EXPECT_EQ(greedy({.frequency_penalty = 1, .presence_penalty = 0.5F}, {0, 0}, {4, 1.4F}), 0);

  const std::vector<std::int32_t> history = {0, 0, 0, 0, 0, 0, 1, 2};
  const std::vector<float> logits = {4, 3, 2, 1};
  EXPECT_EQ(greedy({.repeat_last_n = 2, .presence_penalty = 9}, history, logits), 0);
  EXPECT_EQ(greedy({.repeat_last_n = 3, .presence_penalty = 9}, history, logits), 3);
  EXPECT_EQ(greedy({.repeat_last_n = -1, .presence_penalty = 9}, history, logits), 3);
  EXPECT_EQ(greedy({.repeat_last_n = 0, .presence_penalty = 9}, history, logits), 0);
}

TEST(Sampler, BiasesRaiseAndBanTokens) {
  EXPECT_EQ(greedy({.logit_bias = {{1, 1}, {1, 1.5F}}}, {}, {3, 1}), 1);
  SamplerOptions options = no_cuts();
  options.logit_bias = {{0, -kInfinity}, {0, 5}};
  EXPECT_EQ(reachable(options, {9, 1, 1}), (std::set{1, 2}));
  EXPECT_TRUE(fails_with(must(Sampler::create(options)).sample(std::vector{1.0F}),
                         StatusCode::kInvalidArgument, {"ban every token"}));
}

TEST(Sampler, SurvivesExtremeValues) {
  SamplerOptions options = no_cuts();
  options.temperature = std::numeric_limits<float>::denorm_min();
  EXPECT_EQ(reachable(options, {-kLargest, kLargest, 0}), (std::set{1}));
  EXPECT_EQ(greedy({.repeat_penalty = 1e-30F, .frequency_penalty = kLargest}, {1, 1}, {0, kLargest}), 1);
}

TEST(Sampler, ASeedGivesTheSameTokensOnEveryPlatform) {
  const std::vector<float> logits = {0.5F, 1, -1, 2, 1.25F, 0};
  EXPECT_EQ(draws({.seed = 42}, logits, 12), (std::vector{1, 4, 1, 3, 0, 3, 4, 3, 3, 3, 3, 4}));
  EXPECT_NE(draws({.seed = 43}, logits, 12), draws({.seed = 42}, logits, 12));
}

TEST(Sampler, ARandomSeedCanBeReadAndRepeated) {
  const std::vector<float> flat(40, 0);
  Sampler sampler = must(Sampler::create({.presence_penalty = 1}));
  for (int round = 0; round < 2; ++round) {
    for (const int token : draws({.seed = sampler.seed()}, flat, 8))
      EXPECT_EQ(must(sampler.sample(flat)), token);
    must(sampler.accept(3));
    sampler.reset();
  }
}

TEST(Sampler, AllocatesNothingOnceWarm) {
  std::vector<float> logits(500);
  std::iota(logits.begin(), logits.end(), 0.0F);
  for (const int top_k : {0, 40}) {
    Sampler sampler = must(Sampler::create({.repeat_penalty = 1.1F, .top_k = top_k}));
    must(sampler.sample(logits));
    const std::size_t before = allocations;
    for (int step = 0; step < 300; ++step) must(sampler.accept(must(sampler.sample(logits))));
    EXPECT_EQ(allocations, before);
  }
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  Sampler sampler = must(Sampler::create({}));
  for (const int token : {0, 100, 149}) {
    for (const float bad : {kNan, kInfinity, -kInfinity}) {
      std::vector<float> logits(150, -kLargest);
      logits[token] = bad;
      EXPECT_TRUE(fails_with(sampler.sample(logits), StatusCode::kBadData,
                             {"token " + std::to_string(token), std::isnan(bad) ? "NaN" : "infinite"}));
    }
  }
  EXPECT_TRUE(fails_with(sampler.sample({}), StatusCode::kInvalidArgument));
}

TEST(Sampler, RefusesTokensOutsideTheVocabulary) {
  Sampler sampler = must(Sampler::create({.repeat_penalty = 2}));
  EXPECT_TRUE(fails_with(sampler.accept(-1), StatusCode::kInvalidArgument));
  must(sampler.accept(2));
  EXPECT_TRUE(fails_with(sampler.sample(std::vector{1.0F, 2.0F}), StatusCode::kOutOfRange, {"token 2"}));
}

TEST(Sampler, NamesAnOptionThatMakesNoSense) {
  const auto refused = [](const SamplerOptions& options, std::string_view name) {
    return fails_with(Sampler::create(options), StatusCode::kInvalidArgument, {name});
  };
  EXPECT_TRUE(refused({.temperature = kNan}, "temperature"));
  EXPECT_TRUE(refused({.top_p = 1.5F}, "top-p is 1.5"));
  EXPECT_TRUE(refused({.min_p = kNan}, "min-p"));
  EXPECT_TRUE(refused({.repeat_last_n = -2}, "repeat-last-n"));
  EXPECT_TRUE(refused({.repeat_penalty = 0}, "repeat-penalty"));
  EXPECT_TRUE(refused({.frequency_penalty = kInfinity}, "frequency-penalty"));
  EXPECT_TRUE(refused({.presence_penalty = kNan}, "presence-penalty"));
  EXPECT_TRUE(refused({.logit_bias = {{-1, 0}}}, "logit bias"));
  EXPECT_TRUE(refused({.logit_bias = {{0, kNan}}}, "logit bias"));
}

}  // namespace
}  // namespace keel
