// A plug-in without devices, whose name and faults the environment chooses.

#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "keel/backends/plugin.h"

namespace {

std::string_view setting(const char* name, const char* fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

void throw_if_asked(const char* place) {
  if (setting("SAMPLE_THROWS") == place) throw std::runtime_error(std::string("thrown in ") + place);
}

struct Driver final : keel::backend::Driver {
  Driver() {
    throw_if_asked("constructor");
    std::ofstream(std::string(setting("SAMPLE_TRACE", "/dev/null"))) << "loaded";
  }
  std::string_view name() const override {
    throw_if_asked("name");
    return setting("SAMPLE_NAME", "sample");
  }
  keel::Result<std::vector<keel::DeviceInfo>> list() const override {
    throw_if_asked("list");
    return std::vector<keel::DeviceInfo>();
  }
  keel::Result<std::unique_ptr<keel::backend::Device>> open(const keel::DeviceSpec& /*spec*/) const override {
    throw 1;  // NOLINT(bugprone-std-exception-baseclass): a plug-in may throw anything.
  }
};

}  // namespace

KEEL_PLUGIN(Driver);
