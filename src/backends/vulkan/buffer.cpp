#include "backends/vulkan/buffer.h"

#include "base/checked.h"

namespace keel::vulkan {

Result<Buffer> Buffer::create(Context& context, std::size_t bytes, Kind kind) {
  KEEL_TRY(context.health());
  VkBufferCreateInfo request{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                             .size = round_up(std::max<std::size_t>(bytes, 1), kAlignment)};
  VmaAllocationCreateInfo memory{.flags = VMA_ALLOCATION_CREATE_WITHIN_BUDGET_BIT,
                                 .usage = VMA_MEMORY_USAGE_AUTO};
  if (kind == Kind::kOnDevice) {
    request.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    // A card that is full must say so, and not go on slowly in the host's memory.
    if (context.hardware.has_own_memory()) memory.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  } else {
    const bool is_staging = kind == Kind::kStaging;
    request.usage = is_staging ? VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT
                               : VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
    memory.flags |= VMA_ALLOCATION_CREATE_MAPPED_BIT |
                    (is_staging ? VMA_ALLOCATION_CREATE_HOST_ACCESS_RANDOM_BIT
                                : VMA_ALLOCATION_CREATE_HOST_ACCESS_SEQUENTIAL_WRITE_BIT);
    memory.requiredFlags = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  }
  VkBuffer handle = nullptr;
  VmaAllocation allocation = nullptr;
  VmaAllocationInfo placed{};
  KEEL_TRY(context.check(vmaCreateBufferWithAlignment(context.allocator(), &request, &memory, kAlignment,
                                                      &handle, &allocation, &placed),
                         "allocate a buffer"));

  Buffer buffer;
  buffer.owner_ = {handle, {context.allocator(), allocation}};
  buffer.mapped_ = static_cast<std::byte*>(placed.pMappedData);
  if (kind == Kind::kOnDevice) {
    const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = handle};
    buffer.address_ = api().vkGetBufferDeviceAddress(context.device(), &query);
  }
  return buffer;
}

}  // namespace keel::vulkan
