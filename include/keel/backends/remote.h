#pragma once

#include <span>
#include <string>
#include <vector>

#include "keel/device/device_types.h"

namespace keel {

struct RemoteOptions {
  static constexpr double kShortestTimeout = 0.5;
  static constexpr double kLongestTimeout = 86'400;

  /// Shared with the workers, and the key to their TLS. Empty means the variable KEEL_TOKEN; without that
  /// too, nothing is encrypted.
  std::string secret;
  /// How long a worker may stay silent before it counts as lost. One that is only busy is not silent.
  double timeout_seconds = 15;
};

struct RemoteDevice {
  /// For `open_device` or `ModelOptions::devices`. It holds the secret. Add `memory=` if need be, and leave
  /// the other options as they are.
  DeviceSpec spec;
  DeviceInfo info;
};

/// Asks each `keel worker`, given as HOST:PORT, for its devices. They are named rpc:0, rpc:1 and so on, in
/// order. Fails with kUnavailable or kPermissionDenied, and the address, if any worker cannot be used.
Result<std::vector<RemoteDevice>> list_remote_devices(std::span<const std::string> workers,
                                                      const RemoteOptions& options = {}) noexcept;

/// What a list of devices comes to with these remote ones: `rpc:N` becomes that device's spec, no list stands
/// for them all, and `all` for those and the automatic ones.
Result<std::vector<DeviceSpec>> resolve_devices(std::span<const DeviceSpec> named,
                                                std::span<const RemoteDevice> remote) noexcept;

}  // namespace keel
