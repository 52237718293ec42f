#include "backends/vulkan/buffer.h"

#include <array>

#include "base/checked.h"

namespace keel::vulkan {
namespace {

using Budgets = std::array<VmaBudget, VK_MAX_MEMORY_HEAPS>;

Budgets budgets_of(const Context& context) {
  vmaSetCurrentFrameIndex(context.allocator(), 0);  // This makes it ask the driver again.
  Budgets budgets{};
  vmaGetHeapBudgets(context.allocator(), budgets.data());
  return budgets;
}

}  // namespace

Result<Buffer> Buffer::create(Context& context, std::size_t bytes, Kind kind) {
  KEEL_TRY(context.health());
  VkBufferCreateInfo request{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                             .size = round_up(std::max<std::size_t>(bytes, 1), kAlignment)};
  VmaAllocationCreateInfo memory{.usage = VMA_MEMORY_USAGE_AUTO};
  if (kind == Kind::kOnDevice) {
    request.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    // Larger buffers would leave wide gaps in the allocator's blocks.
    constexpr std::size_t kLargestShared = std::size_t{16} << 20;
    if (bytes > kLargestShared) memory.flags |= VMA_ALLOCATION_CREATE_DEDICATED_MEMORY_BIT;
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
  const Budgets before = budgets_of(context);
  VkBuffer handle = nullptr;
  VmaAllocation allocation = nullptr;
  VmaAllocationInfo placed{};
  KEEL_TRY(context.check(vmaCreateBufferWithAlignment(context.allocator(), &request, &memory, kAlignment,
                                                      &handle, &allocation, &placed),
                         "allocate a buffer"));

  Buffer buffer;
  buffer.owner_ = {handle, {context.allocator(), allocation}};
  // The allocator prefers to stay within the budget, but exceeds it rather than fail.
  const Budgets after = budgets_of(context);
  for (std::size_t heap = 0; heap < after.size(); ++heap) {
    if (after[heap].statistics.blockBytes > before[heap].statistics.blockBytes &&
        after[heap].usage > after[heap].budget)
      return status_of(VK_ERROR_OUT_OF_DEVICE_MEMORY, "allocate a buffer within its budget");
  }
  buffer.mapped_ = static_cast<std::byte*>(placed.pMappedData);
  if (kind == Kind::kOnDevice) {
    const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = handle};
    buffer.address_ = api().vkGetBufferDeviceAddress(context.device(), &query);
  }
  return buffer;
}

}  // namespace keel::vulkan
