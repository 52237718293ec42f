#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/device/backend.h"

namespace keel {

Result<DeviceSpec> DeviceSpec::parse(std::string_view text) noexcept {
  return guarded([&]() -> Result<DeviceSpec> {
    const auto malformed = [&](std::string_view why) {
      return error(StatusCode::kInvalidArgument,
                   "the device '{}' {}. Write NAME[:INDEX][:key=value]..., such as cpu:threads=4.",
                   printable(text), why);
    };
    const std::vector<std::string_view> parts = split(trim(text), ':');
    DeviceSpec spec{.driver = ascii_lower(parts[0])};
    if (spec.driver.empty()) return malformed("has no name");
    for (std::size_t i = 1; i < parts.size(); ++i) {
      const std::string_view part = parts[i];
      if (const auto index = parse_number<int>(part); i == 1 && index && *index >= 0) {
        spec.index = *index;
        continue;
      }
      const std::size_t equals = part.find('=');
      if (equals == std::string_view::npos || equals == 0 || equals + 1 == part.size()) {
        return malformed("has a part that is neither an index nor key=value");
      }
      std::string key = ascii_lower(part.substr(0, equals));
      if (spec.option(key) != nullptr) return malformed("repeats an option");
      spec.options.emplace_back(std::move(key), part.substr(equals + 1));
    }
    return spec;
  });
}

const std::string* DeviceSpec::option(std::string_view key) const noexcept {
  for (const auto& [name, value] : options) {
    if (name == key) return &value;
  }
  return nullptr;
}

Status backend::check_options(const DeviceSpec& spec, std::span<const std::string_view> known) noexcept {
  return guarded([&]() -> Status {
    for (const auto& [key, value] : spec.options) {
      if (std::find(known.begin(), known.end(), key) != known.end()) continue;
      return error(StatusCode::kInvalidArgument, "unknown option '{}'. This device takes: memory{}{}.",
                   printable(key), known.empty() ? "" : ", ", join(known, ", "));
    }
    return {};
  });
}

}  // namespace keel
