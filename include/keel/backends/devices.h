#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "keel/device/device.h"

namespace keel {

/// Opens a device such as "cpu", "cpu:threads=4:isa=avx2" or "reference". Every device takes
/// `memory=SIZE` (512M, 2G, ...), a hard budget. Each call gives a separate device. Plug-ins are
/// loaded only for a driver that is not built in.
///
/// A malformed spec, an unknown driver or an unknown option fails with kInvalidArgument; a driver or
/// an ability that this machine lacks, with kNotFound or kUnsupported.
Result<Device> open_device(const DeviceSpec& spec) noexcept;
Result<Device> open_device(std::string_view spec) noexcept;

/// Every built-in driver, the most preferred first, and then the plug-ins. A plug-in that cannot be used
/// is a driver without devices, named after its file.
Result<std::vector<DriverReport>> list_devices() noexcept;
/// Only the devices that Keel may choose by itself. Leaves other drivers asleep, and loads no plug-in.
Result<std::vector<DeviceInfo>> list_automatic_devices() noexcept;

}  // namespace keel
