#pragma once

#include <optional>

#include "backends/vulkan/context.h"
#include "keel/device/backend.h"

namespace keel::vulkan {

class Buffer {
 public:
  enum class Kind : std::uint8_t {
    kOnDevice,
    kStaging,     ///< The host writes and reads it.
    kParameters,  ///< The host writes it, and the kernels read it as uniforms.
  };

  /// Its start and its size are multiples of this, which is the most that Vulkan can demand of an offset.
  static constexpr std::size_t kAlignment = 256;

  static Result<Buffer> create(Context& context, std::size_t bytes, Kind kind);
  Buffer() = default;

  VkBuffer handle() const { return owner_.get(); }
  /// Of a buffer on the device.
  VkDeviceAddress address() const { return address_; }
  /// Of the other kinds. The memory is coherent.
  std::byte* mapped() const { return mapped_; }

 private:
  struct Deleter {
    VmaAllocator allocator;
    VmaAllocation allocation;
    void operator()(VkBuffer handle) const { vmaDestroyBuffer(allocator, handle, allocation); }
  };

  std::unique_ptr<VkBuffer_T, Deleter> owner_;
  VkDeviceAddress address_ = 0;
  std::byte* mapped_ = nullptr;
};

struct Storage final : backend::Storage {
  Buffer buffer;
  std::optional<TensorType> panels;  ///< The matrix, if it is not in canonical bytes.
  VkPipeline rearrange = nullptr;    ///< With `panels`.
};

inline const Storage& storage_of(backend::Region region) {
  return static_cast<const Storage&>(*region.storage);
}

}  // namespace keel::vulkan
