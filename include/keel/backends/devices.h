#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "keel/device/device.h"

namespace keel {

/// Opens a device such as "cpu", "cpu:threads=4:isa=avx2" or "reference". Every device takes the option
/// `memory=SIZE` (512M, 2G, ...), which sets a hard budget. Each call opens a separate device. Plug-ins are
/// loaded only if the driver is not built in.
///
/// Fails with kInvalidArgument for a malformed spec, an unknown driver or an unknown option. Fails with
/// kNotFound or kUnsupported if this machine lacks the driver, or an ability that the spec asks for.
Result<Device> open_device(const DeviceSpec& spec) noexcept;
Result<Device> open_device(std::string_view spec) noexcept;

/// Reports on every built-in driver, the most preferred first, and then on the plug-ins. A plug-in that
/// cannot be used appears as a driver without devices, named after its file.
Result<std::vector<DriverReport>> list_devices() noexcept;
/// Lists only the devices that Keel may choose when the user names none. It loads no plug-in, and skips the
/// drivers that know that they have no such device.
Result<std::vector<DeviceInfo>> list_automatic_devices() noexcept;

}  // namespace keel
