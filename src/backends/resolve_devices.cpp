#include "base/errors.h"
#include "keel/backends/devices.h"
#include "keel/backends/remote.h"

namespace keel {
namespace {

Result<std::vector<DeviceSpec>> all_of_them(std::span<const RemoteDevice> remote, bool with_local) {
  std::vector<DeviceSpec> specs;
  for (const RemoteDevice& device : remote) specs.push_back(device.spec);
  if (!with_local || remote.empty()) return specs;
  KEEL_ASSIGN(const std::vector<DeviceInfo> local, list_automatic_devices());
  for (const DeviceInfo& device : local) {
    KEEL_ASSIGN(specs.emplace_back(), DeviceSpec::parse(device.name));
  }
  return specs;
}

}  // namespace

Result<std::vector<DeviceSpec>> resolve_devices(std::span<const DeviceSpec> named,
                                                std::span<const RemoteDevice> remote) noexcept {
  return guarded([&]() -> Result<std::vector<DeviceSpec>> {
    const bool wants_all = named.size() == 1 && named[0].driver == "all" && named[0].options.empty();
    if (named.empty() || wants_all) return all_of_them(remote, wants_all);
    std::vector<DeviceSpec> specs(named.begin(), named.end());
    for (DeviceSpec& spec : specs) {
      if (spec.driver != "rpc" || remote.empty()) continue;
      if (spec.index < 0 || spec.index >= std::ssize(remote)) {
        return error(StatusCode::kNotFound, "there is no rpc:{}: the workers have rpc:0 to rpc:{}",
                     spec.index, std::ssize(remote) - 1);
      }
      const auto& options = remote[spec.index].spec.options;
      spec.options.insert(spec.options.end(), options.begin(), options.end());
    }
    return specs;
  });
}

}  // namespace keel
