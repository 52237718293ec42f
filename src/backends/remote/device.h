#pragma once

#include <memory>
#include <string>

#include "backends/remote/connection.h"
#include "keel/device/backend.h"

namespace keel::remote {

/// A device of the worker, as this process names it.
DeviceInfo describe(const rpc::Device& device, const Settings& settings);

/// The device that the connection was opened for. `digest_folder` is that of its DigestCache.
std::unique_ptr<backend::Device> make_device(std::unique_ptr<Connection> connection, const Settings& settings,
                                             const std::string& digest_folder);

}  // namespace keel::remote
