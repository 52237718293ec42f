#include <cstdlib>
#include <filesystem>

#include "fixture.h"
#include "keel/backends/devices.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel::test {
namespace {

class ProgramCache : public OpenCl {
 protected:
  ProgramCache() {
    if (const char* value = std::getenv("XDG_CACHE_HOME")) previous_ = value;
  }
  ~ProgramCache() override {
    set_log_sink({});
    previous_.empty() ? unsetenv("XDG_CACHE_HOME") : setenv("XDG_CACHE_HOME", previous_.c_str(), 1);
  }

  /// Runs one kernel correctly on a new device, and says how many were compiled from source.
  int compilations(const std::string& spec = "opencl") {
    setenv("XDG_CACHE_HOME", (home_ / "cache").c_str(), 1);
    compiled_ = 0;
    set_log_sink([this](LogLevel /*level*/, std::string_view line) {
      compiled_ += line.starts_with("compiling") ? 1 : 0;
    });
    expect_cases_pass(must(open_device(spec)), {"scale/F32/3x17/*"});
    return compiled_;
  }

  std::vector<std::string> entries() const {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(home_ / "cache/keel/opencl")) {
      names.push_back("cache/keel/opencl/" + entry.path().filename().string());
    }
    return names;
  }

  std::string read(const std::string& name) const { return must(read_file(home_ / name, 1 << 26)); }

  const TempDir& home() const { return home_; }

 private:
  TempDir home_;
  std::string previous_;
  int compiled_ = 0;
};

TEST_F(ProgramCache, IsReusedAndRebuiltWhenDamagedOrForeign) {
  EXPECT_EQ(compilations(), 1);
  EXPECT_EQ(compilations(), 0);
  ASSERT_EQ(entries().size(), 1);
  const std::string name = entries()[0];
  const std::string good = read(name);

  EXPECT_EQ(compilations("opencl:max_group=16"), 1) << "other options are another entry";
  ASSERT_EQ(entries().size(), 2);
  const std::string foreign = read(entries()[entries()[0] == name ? 1 : 0]);
  std::string flipped = good;
  flipped[good.size() - 100] ^= 1;
  std::string newer = good;
  newer[good.find('\n') - 1] = '9';

  for (const std::string& bad : {foreign, flipped, newer, good.substr(0, good.size() - 1), std::string()}) {
    home().write(name, bad);
    EXPECT_EQ(compilations(), 1);
    EXPECT_EQ(compilations(), 0);
  }
  EXPECT_EQ(entries().size(), 2);
}

TEST_F(ProgramCache, CanBeTurnedOffOrBeUnwritable) {
  EXPECT_EQ(compilations("opencl:cache=0"), 1);
  EXPECT_FALSE(std::filesystem::exists(home() / "cache/keel"));
  home().write("cache/keel", "a file where the folder would be");
  EXPECT_EQ(compilations(), 1);
  EXPECT_EQ(compilations(), 1);
}

}  // namespace
}  // namespace keel::test
