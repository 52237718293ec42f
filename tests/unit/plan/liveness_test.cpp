#include "plan/liveness.h"

#include <rapidcheck.h>

#include "support/status_checks.h"

namespace keel::plan {
namespace {

using test::must;

TEST(Liveness, BuffersThatLiveTogetherNeverOverlap) {
  EXPECT_TRUE(rc::check([](const std::vector<std::array<std::uint8_t, 3>>& seeds) {
    std::vector<Lifetime> buffers;
    buffers.reserve(seeds.size());
    for (const auto& [size, first, length] : seeds)
      buffers.push_back({size * 7U, first % 40U, first % 40U + length % 9U});
    const ScratchLayout layout = must(share_scratch(buffers));
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      RC_ASSERT(layout.offsets[i] % kScratchAlignment == 0U);
      RC_ASSERT(layout.offsets[i] + buffers[i].bytes <= layout.bytes);
      for (std::size_t j = 0; j < i; ++j) {
        const bool together = buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last;
        const bool apart = layout.offsets[i] + buffers[i].bytes <= layout.offsets[j] ||
                           layout.offsets[j] + buffers[j].bytes <= layout.offsets[i];
        RC_ASSERT(!together || apart);
      }
    }
  }));
}

TEST(Liveness, AChainNeedsOnlyTwoBuffers) {
  std::vector<Lifetime> chain(10000);
  for (std::size_t step = 0; step < chain.size(); ++step) chain[step] = {1024, step, step + 1};
  EXPECT_EQ(must(share_scratch(chain)).bytes, 2048U);
}

TEST(Liveness, FreedNeighboursMerge) {
  EXPECT_EQ(
      must(share_scratch(std::vector<Lifetime>{{64, 0, 0}, {64, 0, 1}, {64, 0, 0}, {64, 0, 2}, {192, 2, 2}}))
          .bytes,
      256U);
}

TEST(Liveness, RefusesATotalThatWouldWrap) {
  EXPECT_TRUE(test::fails_with(share_scratch(std::vector<Lifetime>{{SIZE_MAX, 0, 0}, {128, 0, 0}}),
                               StatusCode::kOutOfMemory));
}

}  // namespace
}  // namespace keel::plan
