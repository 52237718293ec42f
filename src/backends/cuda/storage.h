#pragma once

#include <optional>

#include "backends/cuda/kernel_library.h"
#include "keel/device/backend.h"

namespace keel::cuda {

struct Storage final : backend::Storage {
  DeviceMemory memory;
  std::optional<TensorType> panels;  ///< The matrix, if it is not in canonical bytes.
  Kernel rearrange;                  ///< With `panels`.
};

inline const Storage& storage_of(backend::Region region) {
  return static_cast<const Storage&>(*region.storage);
}

/// For a storage in canonical bytes.
inline CUdeviceptr address_of(backend::Region region) {
  return storage_of(region).memory.get() + region.offset;
}

}  // namespace keel::cuda
