#include "plan/apportion.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace keel::plan {
namespace {

using Borders = std::vector<std::int64_t>;

TEST(Apportioning, KeepsGroupsWholeWhileThereAreEnough) {
  Apportioner two(std::vector<double>{1, 1});
  EXPECT_EQ(two.borders(9, {1, 3}), (Borders{0, 6, 9}));
  EXPECT_EQ(two.borders(9, {1, 3}), (Borders{0, 3, 9}));
  EXPECT_EQ(two.borders(70, {32, 32}), (Borders{0, 64, 70}));
}

TEST(Apportioning, KeepsEachRankInsideOneGroupWhenTheyAreTooFew) {
  const Borders borders = Apportioner(std::vector<double>(5, 1)).borders(16, {1, 8});
  for (std::size_t rank = 0; rank < 5; ++rank) {
    EXPECT_GE(borders[rank + 1] - borders[rank], 2);
    EXPECT_EQ(borders[rank] / 8, (borders[rank + 1] - 1) / 8);
  }
}

TEST(Apportioning, CoversTheAxisOnItsGrainAndEvensOutOverLayers) {
  for (unsigned seed = 1; seed <= 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<double> shares(1 + random() % 12);
    for (double& share : shares) share = static_cast<double>(random() % 5);
    shares[random() % shares.size()] += 0.5;
    const auto fine = static_cast<std::int64_t>(1 + random() % 32);
    const Grain grain{fine, fine * static_cast<std::int64_t>(1 + random() % 4)};
    const auto size = static_cast<std::int64_t>(1 + random() % 1000);

    constexpr int kLayers = 50;
    Apportioner apportioner(shares);
    std::vector<double> totals(shares.size());
    for (int layer = 0; layer < kLayers; ++layer) {
      const Borders borders = apportioner.borders(size, grain);
      ASSERT_EQ(borders.size(), shares.size() + 1);
      ASSERT_TRUE(borders.front() == 0 && borders.back() == size && std::ranges::is_sorted(borders));
      for (std::size_t rank = 0; rank < shares.size(); ++rank) {
        ASSERT_TRUE(borders[rank] % fine == 0 || borders[rank] == size);
        totals[rank] += static_cast<double>(borders[rank + 1] - borders[rank]);
      }
    }
    const double per_share =
        static_cast<double>(kLayers * size) / std::accumulate(shares.begin(), shares.end(), 0.0);
    for (std::size_t rank = 0; rank < shares.size(); ++rank)
      EXPECT_NEAR(totals[rank], shares[rank] * per_share,
                  shares[rank] == 0 ? 0 : 2.0 * static_cast<double>(grain.coarse));
  }
}

}  // namespace
}  // namespace keel::plan
