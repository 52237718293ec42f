#include "keel/backends/devices.h"

#include <array>

#include "backends/automatic.h"
#include "backends/cpu/driver.h"
#include "backends/cuda/driver.h"
#include "backends/hostile/driver.h"
#include "backends/opencl/driver.h"
#include "backends/plugins.h"
#include "backends/reference/driver.h"
#include "backends/rpc_module.h"
#include "backends/self_test.h"
#include "backends/vulkan/driver.h"
#include "backends/zdnn/driver.h"
#include "base/errors.h"
#include "base/no_destructor.h"
#include "base/strings.h"

namespace keel {
namespace {

/// The most preferred first.
auto built_in_drivers() {
  static const NoDestructor<const cuda::Driver> cuda;
  static const NoDestructor<const hostile::Driver> hostile(cpu::driver());
  static const NoDestructor<const zdnn::Driver> zdnn;
  return std::to_array<const backend::Driver*>({&*cuda, &vulkan::driver(), &opencl::driver(), &cpu::driver(),
                                                &*zdnn, &rpc_driver(), &reference::driver(), &*hostile});
}

DriverReport report_on(std::string_view name, const backend::Driver& driver) {
  Result<std::vector<DeviceInfo>> devices = guarded([&] { return driver.list(); });
  if (!devices.ok()) return {std::string(name), {}, devices.status()};
  if (devices->empty()) return {std::string(name), {}, {StatusCode::kNotFound, "the driver found no device"}};
  return {std::string(name), *std::move(devices), {}};
}

Status vet_if_gpu(DeviceInfo& device, const backend::Driver& driver) {
  return device.location.empty() ? Status() : vet(device, driver, cpu::driver());
}

}  // namespace

Result<Device> open_device(const DeviceSpec& spec) noexcept {
  return guarded([&]() -> Result<Device> {
    std::vector<std::string> names;
    for (const backend::Driver* driver : built_in_drivers()) {
      if (driver->name() == spec.driver) return backend::open(*driver, spec);
      names.emplace_back(driver->name());
    }
    std::string absences;
    for (const Plugin& plugin : load_plugins(built_in_drivers())) {
      if (plugin.driver == nullptr) {
        absences.append("\nA plug-in is absent: ").append(plugin.absence.message());
      } else if (plugin.name == spec.driver) {
        return backend::open(*plugin.driver, spec);
      } else {
        names.push_back(plugin.name);
      }
    }
    return error(StatusCode::kInvalidArgument, "unknown device '{}'. This build has: {}.{}",
                 printable(spec.driver), join(names, ", "), absences);
  });
}

Result<Device> open_device(std::string_view spec) noexcept {
  KEEL_ASSIGN(const DeviceSpec parsed, DeviceSpec::parse(spec));
  return open_device(parsed);
}

Result<std::vector<DeviceInfo>> list_automatic_devices() noexcept {
  return guarded([]() -> Result<std::vector<DeviceInfo>> {
    std::vector<DeviceInfo> found;
    for (const backend::Driver* driver : built_in_drivers()) {
      if (!driver->may_have_automatic_devices()) continue;
      DriverReport report = report_on(driver->name(), *driver);
      if (report.absence.code() == StatusCode::kOutOfMemory) return report.absence;
      for (DeviceInfo& device : report.devices) {
        if (is_chosen(device, found)) continue;
        KEEL_TRY(vet_if_gpu(device, *driver));
        if (device.automatic) found.push_back(device);
      }
    }
    return found;
  });
}

Result<std::vector<DriverReport>> list_devices() noexcept {
  return guarded([]() -> Result<std::vector<DriverReport>> {
    std::vector<DriverReport> reports;
    for (const backend::Driver* driver : built_in_drivers()) {
      for (DeviceInfo& device : reports.emplace_back(report_on(driver->name(), *driver)).devices)
        KEEL_TRY(vet_if_gpu(device, *driver));
    }
    for (const Plugin& plugin : load_plugins(built_in_drivers())) {
      reports.push_back(plugin.driver != nullptr ? report_on(plugin.name, *plugin.driver)
                                                 : DriverReport{plugin.name, {}, plugin.absence});
    }
    return reports;
  });
}

}  // namespace keel
