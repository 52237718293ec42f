#include "rpc/worker/served_devices.h"

#include <algorithm>

#include "rpc/wire/codec.h"

namespace keel::worker {

void ServedDevices::describe(const Device& device, rpc::Device& out) const {
  DeviceInfo info = device.info();
  if (!info.memory_pool.empty()) info.memory_pool = instance_ + "/" + info.memory_pool;
  info.memory_available = device.pool_free();
  info.memory_limit = std::min(quota_, device.memory_free());
  wire::pack(info, out);
}

}  // namespace keel::worker
