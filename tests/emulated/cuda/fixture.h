#pragma once

#include "keel/backends/devices.h"
#include "standin/control.h"
#include "support/engine_helpers.h"

namespace keel::test {

/// Starts with fresh cards, and fails if the test misuses them or leaves anything on them.
class OnStandIn : public ::testing::Test {
 protected:
  void SetUp() override { standin::reset(); }
  void TearDown() override {
    EXPECT_EQ(standin::misuses(), "");
    EXPECT_EQ(standin::objects_alive(), 0);
  }

  /// x is rounded to 8 bits for block types, as on the CPU.
  static constexpr double kBlockError = 1e-3;

  const TempDir folder;
};

}  // namespace keel::test
