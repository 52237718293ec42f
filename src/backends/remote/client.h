#pragma once

#include <memory>
#include <vector>

#include "keel/device/backend.h"

namespace keel::remote {

/// The way into the `remote` backend, which lives in the module that needs gRPC. A spec has the options of
/// Settings.
struct Client {
  /// Every device of the spec's worker, numbered from the spec's index.
  Result<std::vector<DeviceInfo>> (*list)(const DeviceSpec& spec);
  Result<std::unique_ptr<backend::Device>> (*open)(const DeviceSpec& spec);
};

}  // namespace keel::remote

extern "C" const keel::remote::Client* keel_remote_client();
