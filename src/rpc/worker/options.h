#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "keel/device/device.h"

namespace keel::worker {

using DeviceOpener = std::function<Result<Device>()>;

struct Options {
  std::vector<DeviceOpener> devices;  ///< Those to serve.
  std::string secret;                 ///< Turns on TLS.
  bool insecure = false;              ///< Allows any address without a secret, or with a short one.
  int max_clients = 64;
  std::uint64_t quota = UINT64_MAX;  ///< The bytes that one client may hold.
  std::string cache_folder;          ///< Empty for no cache.
  std::uint64_t cache_bytes = std::uint64_t{64} << 30;
};

}  // namespace keel::worker
