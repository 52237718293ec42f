#pragma once

#include <span>
#include <string>
#include <vector>

#include "keel/device/device_types.h"

namespace keel {

struct RemoteOptions {
  static constexpr double kShortestTimeout = 0.5;
  static constexpr double kLongestTimeout = 86'400;

  /// The secret that is shared with the workers, from which TLS is set up. If it is empty, the environment
  /// variable KEEL_TOKEN is used. If that is unset too, nothing is encrypted.
  std::string secret;
  /// How long a worker may stay silent before it counts as lost. A busy worker sends heartbeats, so it is not
  /// silent.
  double timeout_seconds = 15;
};

struct RemoteDevice {
  /// The spec to pass to `open_device`, or to put in `ModelOptions::devices`. It contains the secret. You may
  /// add a `memory` option, but leave the other options as they are.
  DeviceSpec spec;
  DeviceInfo info;
};

/// Asks each `keel worker`, given as HOST:PORT, for its devices. The devices are named rpc:0, rpc:1 and so
/// on, in order. If any worker cannot be used, fails with kUnavailable or kPermissionDenied and names its
/// address.
Result<std::vector<RemoteDevice>> list_remote_devices(std::span<const std::string> workers,
                                                      const RemoteOptions& options = {}) noexcept;

/// Resolves the devices that a user has named, given the remote devices. Each `rpc:N` becomes the full spec
/// of that remote device. An empty list becomes all the remote devices, and `all` becomes those followed by
/// the local automatic devices. Without remote devices, both give an empty list, which means Keel's default.
Result<std::vector<DeviceSpec>> resolve_devices(std::span<const DeviceSpec> named,
                                                std::span<const RemoteDevice> remote) noexcept;

}  // namespace keel
