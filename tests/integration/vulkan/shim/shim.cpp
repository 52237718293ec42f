#include "shim.h"

#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>
#include <type_traits>

#include "poses.h"

namespace keel::shim {
namespace {

struct State {
  std::mutex mutex;
  std::string pose = std::getenv("KEEL_SHIM") != nullptr ? std::getenv("KEEL_SHIM") : "";
  std::map<std::string_view, std::int64_t> calls;
  std::int64_t objects = 0;
  std::string failing_name;
  std::int64_t calls_until_failure = 0;
  VkResult code = VK_SUCCESS;
  bool lasts = false;
  std::string_view failed;
};

State& state() {
  static State& only = *new State;  // Threads may outlive the static objects.
  return only;
}

/// Counts a call, and says how it is to end.
VkResult verdict_on(std::string_view name, bool can_fail) {
  State& now = state();
  const std::lock_guard lock(now.mutex);
  ++now.calls[name];
  const bool is_watched =
      can_fail && now.calls_until_failure > 0 && name.find(now.failing_name) != std::string_view::npos;
  const bool is_due = is_watched && now.calls_until_failure == 1;
  if (is_watched && !(is_due && now.lasts)) --now.calls_until_failure;
  if (is_due) {
    if (now.failed.empty()) now.failed = name;
    return now.code;
  }
  if (name.starts_with("vkCreate") || name == "vkAllocateMemory") ++now.objects;
  if (name.starts_with("vkDestroy") || name == "vkFreeMemory") --now.objects;
  return VK_SUCCESS;
}

template <int Number, class Function>
struct Watched;
template <int Number, class Result, class... Arguments>
struct Watched<Number, Result (*)(Arguments...)> {
  static inline Result (*real)(Arguments...) = nullptr;
  static inline std::string_view name;

  static Result call(Arguments... arguments) {
    const VkResult verdict = verdict_on(name, !std::is_void_v<Result>);
    if constexpr (std::is_void_v<Result>) {
      if (name != "vkCmdDispatch" || !poses_as("broken")) real(arguments...);
    } else if constexpr (std::is_same_v<decltype(real), PFN_vkQueueSubmit>) {
      auto [queue, count, submissions, fence] = std::tuple(arguments...);
      return verdict != VK_SUCCESS ? verdict : real(queue, poses_as("reset") ? 0 : count, submissions, fence);
    } else {
      return verdict != VK_SUCCESS ? verdict : real(arguments...);
    }
  }
  static PFN_vkVoidFunction wrap(std::string_view own_name, PFN_vkVoidFunction function) {
    name = own_name;
    real = reinterpret_cast<decltype(real)>(function);
    return reinterpret_cast<PFN_vkVoidFunction>(call);
  }
};

PFN_vkVoidFunction wrapped(std::string_view name, PFN_vkVoidFunction real);

PFN_vkGetDeviceProcAddr real_device_functions = nullptr;
PFN_vkVoidFunction device_function(VkDevice device, const char* name) {
  return wrapped(name, real_device_functions(device, name));
}

PFN_vkVoidFunction wrapped(std::string_view name, PFN_vkVoidFunction real) {
  if (real == nullptr) return nullptr;
  const std::lock_guard lock(state().mutex);
  if (const PFN_vkVoidFunction posed = posing(name, real)) real = posed;
#define WATCH(function) \
  if (name == #function) return Watched<__COUNTER__, PFN_##function>::wrap(#function, real);
#define WATCH_OBJECT(kind) WATCH(vkCreate##kind) WATCH(vkDestroy##kind)
  // clang-format off
  WATCH_OBJECT(Device) WATCH_OBJECT(Buffer) WATCH_OBJECT(Fence) WATCH_OBJECT(CommandPool) WATCH_OBJECT(DescriptorPool)
  WATCH_OBJECT(DescriptorSetLayout) WATCH_OBJECT(PipelineLayout) WATCH_OBJECT(PipelineCache) WATCH_OBJECT(ShaderModule)
  WATCH(vkCreateComputePipelines) WATCH(vkDestroyPipeline) WATCH(vkAllocateMemory) WATCH(vkFreeMemory) WATCH(vkMapMemory)
  WATCH(vkAllocateCommandBuffers) WATCH(vkAllocateDescriptorSets) WATCH(vkBeginCommandBuffer) WATCH(vkEndCommandBuffer)
  WATCH(vkResetFences) WATCH(vkQueueSubmit) WATCH(vkWaitForFences) WATCH(vkCmdDispatch)
      // clang-format on
      if (name == "vkGetDeviceProcAddr") {
    real_device_functions = reinterpret_cast<PFN_vkGetDeviceProcAddr>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(device_function);
  }
  return real;
}

template <class Function>
Function* of_lavapipe(Function& /*own*/, const char* name) {
  static void* library = dlopen(KEEL_LAVAPIPE, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

bool poses_as(std::string_view word) { return state().pose.find(word) != std::string::npos; }

void reset(std::string_view pose) {
  stop_failing();
  const std::lock_guard lock(state().mutex);
  state().pose = pose;
  state().calls.clear();
}

void fail_call(std::string_view name, std::int64_t number, int code, bool lasts) {
  State& now = state();
  const std::lock_guard lock(now.mutex);
  now.failing_name = name;
  now.calls_until_failure = number;
  now.code = static_cast<VkResult>(code);
  now.lasts = lasts;
  now.failed = {};
}

std::string stop_failing() {
  const std::lock_guard lock(state().mutex);
  state().calls_until_failure = 0;
  return std::string(state().failed);
}

std::int64_t calls_of(std::string_view function) {
  const std::lock_guard lock(state().mutex);
  const auto found = state().calls.find(function);
  return found != state().calls.end() ? found->second : 0;
}

std::int64_t objects_alive() {
  const std::lock_guard lock(state().mutex);
  return state().objects;
}

}  // namespace keel::shim

// NOLINTBEGIN(readability-identifier-naming): the loader looks for these names.
extern "C" {

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(std::uint32_t* version) {
  return keel::shim::of_lavapipe(vk_icdNegotiateLoaderICDInterfaceVersion, __func__)(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* name) {
  return keel::shim::wrapped(name,
                             keel::shim::of_lavapipe(vk_icdGetInstanceProcAddr, __func__)(instance, name));
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* name) {
  return keel::shim::wrapped(
      name, keel::shim::of_lavapipe(vk_icdGetPhysicalDeviceProcAddr, __func__)(instance, name));
}
}
// NOLINTEND(readability-identifier-naming)
