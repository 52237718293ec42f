#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "backends/vulkan/allocator.h"
#include "backends/vulkan/hardware.h"

namespace keel::vulkan {

/// Owns an object of a device.
template <class Handle>
class Owned {
 public:
  using Destroy = void (*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  Owned(VkDevice device, Handle handle, Destroy destroy) : handle_(handle, Deleter{device, destroy}) {}
  Handle get() const { return handle_.get(); }

 private:
  struct Deleter {
    VkDevice device;
    Destroy destroy;
    void operator()(Handle handle) const { destroy(device, handle, nullptr); }
  };
  std::unique_ptr<std::remove_pointer_t<Handle>, Deleter> handle_;
};

/// An open device. All of Keel's queues submit to its one Vulkan queue. For any thread.
class Context {
 public:
  static Result<std::unique_ptr<Context>> open(Hardware hardware);
  explicit Context(Hardware facts) : hardware(std::move(facts)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  VkDevice device() const { return device_; }
  VmaAllocator allocator() const { return allocator_; }

  /// Like `status_of`, and notes it if the device is lost.
  Status check(VkResult code, std::string_view action) noexcept;
  void mark_lost() noexcept { is_lost_ = true; }
  /// Fails once the device is lost.
  Status health() const noexcept { return status_of(is_lost_ ? VK_ERROR_DEVICE_LOST : VK_SUCCESS, "go on"); }

  /// Calls a vkCreate... function.
  template <class Handle, class Request>
  Result<Owned<Handle>> make(std::string_view action,
                             VkResult (*create)(VkDevice, const Request*, const VkAllocationCallbacks*,
                                                Handle*),
                             typename Owned<Handle>::Destroy destroy,
                             const std::type_identity_t<Request>& request) {
    Handle handle = nullptr;
    KEEL_TRY(check(create(device_, &request, nullptr, &handle), action));
    return Owned<Handle>(device_, handle, destroy);
  }
  Result<Owned<VkCommandPool>> make_command_pool(VkCommandPoolCreateFlags flags);
  Result<VkCommandBuffer> make_command_buffer(VkCommandPool pool);

  /// The fence may be null.
  Status submit(VkCommandBuffer commands, VkFence fence);
  /// Returns when the fence has been signalled, or the device can do nothing more.
  void wait(VkFence fence) noexcept;
  void wait_until_idle() noexcept;

  const Hardware hardware;

 private:
  VkDevice device_ = nullptr;
  VkQueue queue_ = nullptr;
  VmaAllocator allocator_ = nullptr;
  std::mutex submission_;
  std::atomic<bool> is_lost_ = false;
};

/// Makes all that came before, in this submission and in earlier ones, visible to all that follows and to the
/// host.
void add_full_barrier(VkCommandBuffer commands);

}  // namespace keel::vulkan
