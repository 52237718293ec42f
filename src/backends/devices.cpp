#include "keel/backends/devices.h"

#include <array>

#include "backends/cpu/driver.h"
#include "backends/reference/driver.h"
#include "base/errors.h"
#include "base/strings.h"

namespace keel {
namespace {

/// The most preferred first.
auto built_in_drivers() { return std::array{&cpu::driver(), &reference::driver()}; }

}  // namespace

Result<Device> open_device(const DeviceSpec& spec) noexcept {
  return guarded([&]() -> Result<Device> {
    std::vector<std::string_view> names;
    for (const backend::Driver* driver : built_in_drivers()) {
      if (driver->name() == spec.driver) return backend::open(*driver, spec);
      names.push_back(driver->name());
    }
    return error(StatusCode::kInvalidArgument, "unknown device '{}'. This build has: {}.",
                 printable(spec.driver), join(names, ", "));
  });
}

Result<Device> open_device(std::string_view spec) noexcept {
  KEEL_ASSIGN(const DeviceSpec parsed, DeviceSpec::parse(spec));
  return open_device(parsed);
}

Result<std::vector<DriverReport>> list_devices() noexcept {
  return guarded([]() -> Result<std::vector<DriverReport>> {
    std::vector<DriverReport> reports;
    for (const backend::Driver* driver : built_in_drivers()) {
      Result<std::vector<DeviceInfo>> devices = guarded([&] { return driver->list(); });
      DriverReport& report =
          reports.emplace_back(DriverReport{std::string(driver->name()), {}, devices.status()});
      if (devices.ok()) report.devices = *std::move(devices);
    }
    return reports;
  });
}

}  // namespace keel
