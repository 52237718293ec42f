#pragma once

#include <cstdint>
#include <string>

#include "keel/device/device_types.h"
#include "os/address.h"
#include "rpc/wire/link.h"

namespace keel::remote {

/// The options of an `rpc` device, which `list_remote_devices` writes.
struct Settings {
  static Result<Settings> parse(const DeviceSpec& spec);

  int index = 0;  ///< In the device's name.
  Address address;
  std::uint32_t device = 0;  ///< In the worker's list.
  wire::Seconds timeout{};
  std::string secret;
};

}  // namespace keel::remote
