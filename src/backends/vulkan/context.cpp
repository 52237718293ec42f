#include "backends/vulkan/context.h"

#include <chrono>
#include <thread>

#include "backends/vulkan/features.h"

namespace keel::vulkan {
namespace {

/// A wait can fail for lack of memory while the work goes on, and then nothing that the work uses may be
/// freed yet. After some tries, the device counts as lost.
template <class Wait>
bool wait_in_earnest(Wait wait) {
  constexpr int kTries = 100;
  for (int tries = 0; tries < kTries; ++tries) {
    const VkResult code = wait();
    if (code == VK_SUCCESS || code == VK_ERROR_DEVICE_LOST) return code == VK_SUCCESS;
    std::this_thread::sleep_for(std::chrono::milliseconds(tries));
  }
  return false;
}

}  // namespace

Result<std::unique_ptr<Context>> Context::open(Hardware hardware) {
  auto context = std::make_unique<Context>(std::move(hardware));
  VkDevice device = nullptr;
  KEEL_TRY(status_of(create_device(context->hardware, &device), "open the device"));
  context->device_ = device;
  api().vkGetDeviceQueue(device, context->hardware.queue_family, 0, &context->queue_);

  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = api().vkGetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = api().vkGetDeviceProcAddr};
  VmaAllocatorCreateInfo request{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                 .physicalDevice = context->hardware.handle,
                                 .device = device,
                                 .pVulkanFunctions = &functions,
                                 .instance = api().instance,
                                 .vulkanApiVersion = VK_API_VERSION_1_2};
  if (context->hardware.tells_budget) request.flags |= VMA_ALLOCATOR_CREATE_EXT_MEMORY_BUDGET_BIT;
  // The host's pool does not count the unused part of a block.
  if (!context->hardware.has_own_memory()) request.preferredLargeHeapBlockSize = 16 << 20;
  KEEL_TRY(status_of(vmaCreateAllocator(&request, &context->allocator_), "make an allocator"));
  return context;
}

Context::~Context() {
  if (allocator_ != nullptr) vmaDestroyAllocator(allocator_);
  if (device_ != nullptr) api().vkDestroyDevice(device_, nullptr);
}

Status Context::check(VkResult code, std::string_view action) noexcept {
  if (code == VK_ERROR_DEVICE_LOST) is_lost_ = true;
  return status_of(code, action);
}

Result<Owned<VkCommandPool>> Context::make_command_pool(VkCommandPoolCreateFlags flags) {
  return make("make a command pool", api().vkCreateCommandPool, api().vkDestroyCommandPool,
              {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
               .flags = flags,
               .queueFamilyIndex = hardware.queue_family});
}

Result<VkCommandBuffer> Context::make_command_buffer(VkCommandPool pool) {
  const VkCommandBufferAllocateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool, .commandBufferCount = 1};
  VkCommandBuffer commands = nullptr;
  KEEL_TRY(check(api().vkAllocateCommandBuffers(device_, &request, &commands), "make a command buffer"));
  return commands;
}

Status Context::submit(VkCommandBuffer commands, VkFence fence) {
  KEEL_TRY(health());
  const VkSubmitInfo submission{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  const std::lock_guard lock(submission_);
  return check(api().vkQueueSubmit(queue_, 1, &submission, fence), "start a command");
}

void Context::wait(VkFence fence) noexcept {
  if (!wait_in_earnest([&] { return api().vkWaitForFences(device_, 1, &fence, VK_TRUE, UINT64_MAX); }))
    is_lost_ = true;
}

void Context::wait_until_idle() noexcept {
  const std::lock_guard lock(submission_);
  if (!wait_in_earnest([&] { return api().vkQueueWaitIdle(queue_); })) is_lost_ = true;
}

void add_full_barrier(VkCommandBuffer commands) {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  const VkMemoryBarrier barrier{
      VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites,
      kWrites | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT};
  api().vkCmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                             nullptr, 0, nullptr);
}

}  // namespace keel::vulkan
