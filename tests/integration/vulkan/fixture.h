#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdlib>

#include "integration/vulkan/shim/shim.h"
#include "keel/backends/devices.h"
#include "support/engine_helpers.h"
#include "support/process.h"

namespace keel::test {

/// Makes the shim the only Vulkan driver of this process. Fails if the test leaves an object on a device.
class OnShim : public ::testing::Test {
 protected:
  void SetUp() override {
    setenv("VK_ICD_FILENAMES", KEEL_SHIM_MANIFEST, 1);
    setenv("XDG_CACHE_HOME", (folder / "cache").c_str(), 1);
    shim::reset();
  }
  void TearDown() override { EXPECT_EQ(shim::objects_alive(), 0); }

  /// For a program that the test starts.
  Launch posing_as(const std::string& pose) const {
    return {.environment = {{"VK_ICD_FILENAMES", KEEL_SHIM_MANIFEST},
                            {"KEEL_SHIM", pose},
                            {"XDG_CACHE_HOME", folder / "cache"}}};
  }

  const TempDir folder;
};

}  // namespace keel::test
