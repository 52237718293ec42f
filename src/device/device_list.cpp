#include "base/errors.h"
#include "base/strings.h"
#include "keel/device/device_types.h"

namespace keel {
namespace {

/// "CUDA0" becomes "CUDA:0".
std::string with_separate_index(std::string_view name) {
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  if (name.find(':') != std::string_view::npos || digits == 0 || digits == name.size())
    return std::string(name);
  return fmt::format("{}:{}", name.substr(0, digits), name.substr(digits));
}

}  // namespace

Result<std::vector<DeviceSpec>> DeviceSpec::parse_list(std::string_view text, char separator) noexcept {
  return guarded([&]() -> Result<std::vector<DeviceSpec>> {
    std::vector<DeviceSpec> devices;
    if (text.empty() || text == "auto") return devices;
    for (const std::string_view name : split(text == "none" ? "cpu" : text, separator)) {
      KEEL_ASSIGN(devices.emplace_back(), parse(with_separate_index(trim(name))));
    }
    return devices;
  });
}

}  // namespace keel
