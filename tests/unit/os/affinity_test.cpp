#include "os/affinity.h"

#include <gtest/gtest.h>

namespace keel::test {
namespace {

TEST(ScopedAffinity, LastsUntilTheOutermostEnds) {
  const CpuSet all = CpuSet::allowed();
  const std::vector<CpuSet> cores = all.cores();
  if (cores.size() < 2) GTEST_SKIP() << "it takes two cores";
  {
    const ScopedAffinity outermost;
    EXPECT_EQ(CpuSet::allowed(), all);
    for (const int core : {0, 0, 1, 0}) {
      { const ScopedAffinity inner(cores[core]); }
      EXPECT_EQ(CpuSet::allowed(), cores[core]);
    }
  }
  EXPECT_EQ(CpuSet::allowed(), all);
  {
    const ScopedAffinity alone(cores[1]);
    EXPECT_EQ(CpuSet::allowed(), cores[1]);
  }
  EXPECT_EQ(CpuSet::allowed(), all);
}

}  // namespace
}  // namespace keel::test
