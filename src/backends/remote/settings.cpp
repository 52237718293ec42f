#include "backends/remote/settings.h"

#include <array>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/backends/remote.h"
#include "keel/device/backend.h"

namespace keel::remote {

Result<Settings> Settings::parse(const DeviceSpec& spec) {
  KEEL_TRY(backend::check_options(spec,
                                  std::array<std::string_view, 4>{"address", "device", "timeout", "secret"}));
  const auto text = [&](std::string_view key) {
    const std::string* value = spec.option(key);
    return value != nullptr ? *value : std::string();
  };
  Settings settings{.index = spec.index, .secret = text("secret")};
  KEEL_ASSIGN(settings.address, Address::parse(text("address")));
  const std::optional<std::uint32_t> device = parse_number<std::uint32_t>(text("device"));
  if (!device) return error(kInvalid, "the position of the worker's device is missing");
  settings.device = *device;
  const double timeout = parse_number<double>(text("timeout")).value_or(0);
  if (!(timeout >= RemoteOptions::kShortestTimeout && timeout <= RemoteOptions::kLongestTimeout)) {
    return error(kInvalid, "the timeout must be from {} to {} seconds", RemoteOptions::kShortestTimeout,
                 RemoteOptions::kLongestTimeout);
  }
  settings.timeout = wire::Seconds(timeout);
  return settings;
}

}  // namespace keel::remote
