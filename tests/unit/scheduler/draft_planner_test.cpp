// How much is drafted, given what passes cost and how likely the guesses are. No clock is involved.

#include "scheduler/speculation/draft_planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

namespace keel::engine {
namespace {

PassCosts measured(const std::function<double(int)>& seconds) {
  PassCosts costs(64);
  for (int tokens = 1; tokens <= 64; ++tokens) costs.record(tokens, seconds(tokens));
  return costs;
}

/// Memory is the limit up to four tokens, and arithmetic from there on.
double dense_seconds(int tokens) { return std::max(0.04, 0.01 * tokens); }

DraftOffer offer(float chance) {
  DraftOffer result;
  while (result.size < 15) result.push(chance);
  return result;
}

std::vector<std::int32_t> taken(std::vector<DraftOffer> offers, const PassCosts& costs, double spent = 0,
                                std::int32_t most = 15) {
  plan_drafts(offers, most, costs, spent);
  std::vector<std::int32_t> counts(offers.size());
  std::ranges::transform(offers, counts.begin(), &DraftOffer::taken);
  return counts;
}

TEST(DraftPlanner, TakesTheTokensThatAPassHasRoomFor) {
  EXPECT_EQ(taken({offer(0.6F)}, measured(dense_seconds)), std::vector{3});
  EXPECT_EQ(taken({offer(0.6F), offer(0.6F)}, measured(dense_seconds)), (std::vector{1, 1}));
  EXPECT_EQ(taken({offer(0.02F), offer(0.9F)}, measured(dense_seconds)), (std::vector{0, 2}));
}

TEST(DraftPlanner, DraftsNothingWhenThatWouldNotPay) {
  EXPECT_EQ(taken({offer(0.02F)}, measured(dense_seconds)), std::vector{0});
  EXPECT_EQ(taken(std::vector(8, offer(0.9F)), measured(dense_seconds)), std::vector(8, 0));
  const auto with_experts = [](int tokens) { return 0.002 + 0.01 * tokens; };
  EXPECT_EQ(taken({offer(0.8F)}, measured(with_experts)), std::vector{0});
}

TEST(DraftPlanner, DraftsMoreOverASlowLink) {
  const PassCosts far = measured([](int tokens) { return 0.5 + dense_seconds(tokens); });
  EXPECT_EQ(taken({offer(0.95F)}, far), std::vector{15});
  EXPECT_EQ(taken({offer(0.95F)}, far, 0, 7), std::vector{7});
}

TEST(PassCosts, FillsInTheSizesThatItHasNotSeen) {
  PassCosts costs(16);
  EXPECT_FALSE(costs.knows(1));
  costs.record_prompt(100, 1.0);
  costs.record(1, 0.04);
  costs.record(5, 0.06);
  EXPECT_NEAR(costs.seconds(3), 0.05, 1e-9);
  EXPECT_NEAR(costs.seconds(7), 0.08, 1e-9);
}

TEST(PassCosts, FollowsTheMachineAndForgetsADisturbedPass) {
  PassCosts costs(16);
  costs.record(1, 0.04);
  costs.record(2, 0.05);
  costs.record(4, 9.0);
  for (int pass = 0; pass < 300; ++pass) pass % 2 == 0 ? costs.record(1, 0.08) : costs.record(2, 0.1);
  EXPECT_NEAR(costs.seconds(1), 0.08, 1e-3);
  EXPECT_NEAR(costs.seconds(2), 0.1, 1e-3);
  EXPECT_LT(costs.seconds(4), 0.2);
}

}  // namespace
}  // namespace keel::engine
