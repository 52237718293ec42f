#include "backends/vulkan/api.h"

#include <mutex>

#include "os/shared_library.h"

namespace keel::vulkan {
namespace {

Api functions;

template <class Function>
Status look_up(const char* name, Function& function) {
  function = reinterpret_cast<Function>(functions.vkGetInstanceProcAddr(functions.instance, name));
  return function != nullptr
             ? Status()
             : error(StatusCode::kUnsupported, "the Vulkan loader is too old: it lacks {}", name);
}

Status make_instance() {
  const Result<SharedLibrary> library = SharedLibrary::open({"libvulkan.so.1"});
  if (!library.ok())
    return error(library.status().code(), "there is no Vulkan loader ({}). Install one, such as libvulkan1.",
                 library.status().message());
  KEEL_TRY(library->bind("vkGetInstanceProcAddr", functions.vkGetInstanceProcAddr));
  PFN_vkCreateInstance create = nullptr;
  KEEL_TRY(look_up("vkCreateInstance", create));
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Keel", .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo request{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                     .pApplicationInfo = &application};
  VkInstance made = nullptr;
  const VkResult code = create(&request, nullptr, &made);
  if (code == VK_ERROR_INCOMPATIBLE_DRIVER)
    return {StatusCode::kNotFound,
            "there is no Vulkan driver. Install the one for your GPU, such as mesa-vulkan-drivers."};
  KEEL_TRY(status_of(code, "start"));
  functions.instance = made;
  return {};
}

}  // namespace

Status load_api() {
  static std::mutex mutex;
  static bool loaded = false;
  const std::lock_guard lock(mutex);
  if (loaded) return {};
  if (functions.instance == nullptr) KEEL_TRY(make_instance());
#define KEEL_BIND(name) KEEL_TRY(look_up(#name, functions.name));
  KEEL_VULKAN_FUNCTIONS(KEEL_BIND)
#undef KEEL_BIND
  loaded = true;
  return {};
}

const Api& api() { return functions; }

Status status_of(VkResult code, std::string_view action) noexcept {
  if (code == VK_SUCCESS) return {};
  return guarded([&] {
    const int number = code;
    switch (code) {
      case VK_ERROR_OUT_OF_HOST_MEMORY:
      case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      case VK_ERROR_OUT_OF_POOL_MEMORY:
      case VK_ERROR_MEMORY_MAP_FAILED:
      case VK_ERROR_TOO_MANY_OBJECTS:
        return error(StatusCode::kOutOfMemory,
                     "out of memory: the driver cannot {} (Vulkan error {}). Use a smaller model or context, "
                     "or free some of the GPU's memory.",
                     action, number);
      case VK_ERROR_DEVICE_LOST:
        return error(StatusCode::kUnavailable,
                     "the device is lost: the driver cannot {}. It may have reset the GPU.", action);
      default: return error(StatusCode::kInternal, "the driver cannot {} (Vulkan error {})", action, number);
    }
  });
}

}  // namespace keel::vulkan
