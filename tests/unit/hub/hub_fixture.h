#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "hub/fetch.h"
#include "os/files.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"
#include "unit/hub/mock_hub.h"

namespace keel::test {

using Call = MockHub::Call;
using Twist = MockHub::Twist;
using Strings = std::vector<std::string>;
using Names = std::set<std::string>;

inline std::string noise(std::size_t size, unsigned seed = 1) {
  std::minstd_rand random(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random() >> 8);
  return bytes;
}

inline std::string contents_of(const std::string& path) { return must(read_file(path, 1 << 30)); }

inline Names names_in(const std::string& folder) {
  Names names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    names.insert(entry.path().filename().string());
  }
  return names;
}

/// A mock hub that holds one GGUF file, an empty cache, and checks that accept any model.
class HubTest : public ::testing::Test {
 protected:
  HubTest() {
    setenv("no_proxy", "127.0.0.1", 1);
    settings.endpoint = hub.endpoint();
    settings.cache = dir / "hub";
    settings.first_retry_delay = hub::Seconds(0.001);
    settings.metadata_timeout = settings.download_timeout = settings.brief_timeout = hub::Seconds(1.5e9);
  }

  Result<std::string> fetch(const std::string& suffix = "", const ProgressCallback& progress = {}) const {
    return hub::fetch(MockHub::kRepository + suffix, settings, checks, progress);
  }

  /// Applies the twist to the next `count` downloads of weights.
  void twist_weights(const Twist& twist, int count = 1000) {
    hub.set_script(
        [=](const Call& call) mutable { return call.to_storage && count-- > 0 ? twist : Twist(); });
  }
  void twist_all(const Twist& twist) {
    hub.set_script([=](const Call&) { return twist; });
  }

  /// Leaves these bytes as an earlier, broken download would.
  void leave_partial(std::string_view bytes) const {
    dir.write("hub/models--acme--tiny/blobs/" + etag + ".incomplete", bytes);
  }

  void expect_nothing_finished() const {
    EXPECT_FALSE(std::filesystem::exists(blobs + "/" + etag));
    EXPECT_EQ(names_in(snapshot), Names());
    EXPECT_FALSE(std::filesystem::exists(repository + "/refs/main"));
  }

  static Status accept(const std::string& /*path*/) { return {}; }

  TempDir dir;
  MockHub hub;
  hub::Settings settings;
  hub::Checks checks{accept, accept, {}};
  const std::string weights = noise(300'000);
  const std::string etag = etag_of(".gguf", weights);
  const std::string commit = hub.publish({{"README.md", "Hello"}, {"tiny-Q4_K_M.gguf", weights}});
  const std::string repository = dir / "hub/models--acme--tiny";
  const std::string blobs = repository + "/blobs";
  const std::string snapshot = repository + "/snapshots/" + commit;
};

}  // namespace keel::test
