#include "backends/vulkan/hardware.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>

#include "backends/vulkan/buffer.h"
#include "backends/vulkan/features.h"
#include "base/strings.h"
#include "device/memory_budget.h"
#include "device/options.h"
#include "keel/device/backend.h"
#include "os/files.h"

namespace keel::vulkan {
namespace {

/// Vulkan does not count a GPU's units, so these are those of a card and of an integrated GPU of middling
/// size.
constexpr U32 kCardUnits = 64;
constexpr U32 kIntegratedUnits = 8;

/// A family for compute alone does not hold up the desktop's drawing.
std::optional<U32> compute_family(VkPhysicalDevice handle) {
  const auto families = enumerate<VkQueueFamilyProperties>([&](U32* count, VkQueueFamilyProperties* items) {
    api().vkGetPhysicalDeviceQueueFamilyProperties(handle, count, items);
    return VK_SUCCESS;
  });
  std::optional<U32> found;
  for (U32 i = 0; i < families.size(); ++i) {
    const VkQueueFlags flags = families[i].queueFlags;
    if ((flags & VK_QUEUE_COMPUTE_BIT) != 0 && (!found || (flags & VK_QUEUE_GRAPHICS_BIT) == 0)) found = i;
  }
  return found;
}

Result<Hardware> examine(VkPhysicalDevice handle, std::span<const Hardware> earlier) {
  VkPhysicalDeviceProperties basic{};
  api().vkGetPhysicalDeviceProperties(handle, &basic);
  Hardware hardware{.handle = handle, .type = basic.deviceType, .name = printable(trim(basic.deviceName))};
  const auto lacks = [&](std::string_view what) {
    return error(StatusCode::kUnsupported, "{} {}", hardware.name, what);
  };
  if (basic.apiVersion < VK_API_VERSION_1_2) return lacks("is older than Vulkan 1.2");
  if (std::endian::native != std::endian::little) return lacks("has a big-endian host");
  const Capabilities device(handle);
  const std::optional<U32> family = compute_family(handle);
  if (!family) return lacks("has no queue for compute");
  if (const std::string_view missing = device.missing_feature(); !missing.empty())
    return lacks(fmt::format("lacks {}", missing));

  const bool is_software = hardware.type == VK_PHYSICAL_DEVICE_TYPE_CPU;
  hardware.driver_name = printable(trim(device.core12.driverName));
  hardware.driver_version =
      fmt::format("{}/{:x}", printable(trim(device.core12.driverInfo)), basic.driverVersion);
  hardware.cache_identity =
      fmt::format("{:x} {:x} {} ", basic.vendorID, basic.deviceID, hardware.driver_version);
  for (const std::uint8_t byte : basic.pipelineCacheUUID)
    hardware.cache_identity += fmt::format("{:02x}", byte);
  if (!hardware.has_own_memory()) {
    hardware.location = is_software ? "" : detail::kIntegratedLocation;
  } else if (device.has(VK_EXT_PCI_BUS_INFO_EXTENSION_NAME)) {
    hardware.location = detail::pci_location(device.pci.pciDomain, device.pci.pciBus, device.pci.pciDevice);
  } else {  // Two drivers that offer the same cards count them alike.
    hardware.location =
        fmt::format("{}{:x}:{}", detail::kGuessedLocation, basic.vendorID,
                    std::ranges::count(earlier, hardware.driver_name, &Hardware::driver_name));
  }
  hardware.queue_family = *family;
  hardware.most_groups = basic.limits.maxComputeWorkGroupCount[0];
  hardware.tells_budget = device.has(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  // A slow integrated GPU then takes about a tenth of a second, and a card less.
  hardware.submission_work = std::uint64_t{1} << (hardware.has_own_memory() ? 35 : 32);
  hardware.constants.limits_loops = device.core12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE ? 1 : 0;

  Abilities& abilities = hardware.abilities;
  constexpr std::uint64_t kMostAddressed = std::uint64_t{1} << 32;  // The kernels' offsets have 32 bits.
  // A workspace may be as large as a tensor, and then has the Fault after it.
  abilities.limits = {
      std::min({device.core11.maxMemoryAllocationSize, device.largest_buffer(), kMostAddressed}) -
          2 * Buffer::kAlignment,
      basic.limits.maxComputeSharedMemorySize, hardware.has_own_memory() ? kCardUnits : kIntegratedUnits};
  abilities.subgroups = device.has_subgroup_sums();
  hardware.offers_integer_dot = device.has_integer_dot();
  abilities.integer_dot =
      hardware.offers_integer_dot && device.integer_dot.integerDotProduct4x8BitPackedSignedAccelerated != 0;
  hardware.offers_cooperative_matrices =
      abilities.limits.local_bytes >= kCooperativeLocalBytes && device.choose_matrices(hardware.constants);
  abilities.cooperative_matrices = hardware.offers_cooperative_matrices && !is_software;
  return hardware;
}

/// Cards come first, and software drivers last.
int rank_of(const Hardware& hardware) {
  if (hardware.has_own_memory()) return 0;
  return hardware.type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
}

struct HeapBytes {
  std::uint64_t total = 0;
  std::uint64_t free = 0;
};

/// Of a card's largest own heap, or of all heaps of a device that works in the host's memory.
HeapBytes heap_bytes(const Hardware& hardware) {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 memory{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  if (hardware.tells_budget) chain(memory, budget);
  api().vkGetPhysicalDeviceMemoryProperties2(hardware.handle, &memory);
  HeapBytes bytes;
  for (U32 i = 0; i < memory.memoryProperties.memoryHeapCount; ++i) {
    const auto [size, flags] = memory.memoryProperties.memoryHeaps[i];
    // Where the driver tells no budget, the allocator assumes this one.
    const std::uint64_t allowed =
        hardware.tells_budget ? std::min(budget.heapBudget[i], size) : size / 10 * 8;
    const HeapBytes heap{size, allowed - std::min(allowed, budget.heapUsage[i])};
    if (!hardware.has_own_memory()) {
      bytes = {bytes.total + heap.total, bytes.free + heap.free};
    } else if ((flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 && size > bytes.total) {
      bytes = heap;
    }
  }
  return bytes;
}

}  // namespace

Result<std::vector<Hardware>> find_hardware() {
  KEEL_TRY(load_api());
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<Hardware> found;
  std::vector<std::string> reasons;
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>([](U32*count, VkPhysicalDevice*items) {
         return api().vkEnumeratePhysicalDevices(api().instance, count, items);
       })) {
    Result<Hardware> hardware = examine(handle, found);
    if (hardware.ok()) {
      const auto place = std::ranges::upper_bound(found, rank_of(*hardware), {}, rank_of);
      found.insert(place, *std::move(hardware));
    } else {
      reasons.emplace_back(hardware.status().message());
    }
  }
  if (found.empty())
    return error(StatusCode::kNotFound, "there is no usable Vulkan device: {}",
                 reasons.empty() ? "no driver offers one" : join(reasons, "; "));
  return found;
}

bool may_have_gpus() {
  for (const char* variable : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_ADD_DRIVER_FILES"}) {
    if (std::getenv(variable) != nullptr) return true;
  }
  // Those of Linux's own drivers, of NVIDIA's, of WSL, and of Adreno and Mali.
  return std::ranges::any_of(
      std::array{"/dev/dri", "/dev/nvidiactl", "/dev/dxg", "/dev/kgsl-3d0", "/dev/mali0"},
      [](const char* path) { return static_cast<bool>(file_facts(path)); });
}

Status apply_options(const DeviceSpec& spec, Hardware& hardware) {
  KEEL_TRY(backend::check_options(
      spec, std::array<std::string_view, 7>{"cache", "subgroups", "integer_dot", "cooperative_matrices",
                                            "max_alloc", "max_local", "max_work"}));
  Abilities& abilities = hardware.abilities;
  KEEL_TRY(backend::apply_switch(spec, "cache", true, hardware.disk_cache));
  KEEL_TRY(backend::apply_switch(spec, "subgroups", abilities.subgroups, abilities.subgroups));
  KEEL_TRY(backend::apply_switch(spec, "integer_dot", hardware.offers_integer_dot, abilities.integer_dot));
  KEEL_TRY(backend::apply_switch(spec, "cooperative_matrices", hardware.offers_cooperative_matrices,
                                 abilities.cooperative_matrices));
  KEEL_TRY(backend::apply_limit(spec, "max_alloc", 1024, abilities.limits.allocation_bytes));
  KEEL_TRY(backend::apply_limit(spec, "max_local", gpu::kLeastLocalBytes, abilities.limits.local_bytes));
  abilities.cooperative_matrices =
      abilities.cooperative_matrices && abilities.limits.local_bytes >= kCooperativeLocalBytes;
  return backend::apply_limit(spec, "max_work", 1, hardware.submission_work);
}

DeviceInfo describe(const Hardware& hardware, std::size_t index) {
  const auto [total, free] = heap_bytes(hardware);
  // The rest is for pipelines, for recorded commands, and for the gaps in the allocator's blocks.
  const std::uint64_t usable = free - free / 16;
  DeviceInfo info{fmt::format("vulkan:{}", index),
                  fmt::format("{} ({})", hardware.name, hardware.driver_name), hardware.location, total,
                  usable};
  if (!hardware.has_own_memory()) detail::draw_on_host(info, usable);
  const Abilities& abilities = hardware.abilities;
  info.properties = {{"driver", hardware.driver_version},
                     {"subgroups", abilities.subgroups ? "1" : "0"},
                     {"integer_dot", abilities.integer_dot ? "1" : "0"},
                     {"cooperative_matrices", abilities.cooperative_matrices ? "1" : "0"},
                     {"max_alloc", std::to_string(abilities.limits.allocation_bytes)},
                     {"max_local", std::to_string(abilities.limits.local_bytes)},
                     {"deterministic", "no"}};
  if (abilities.cooperative_matrices) info.properties.emplace_back("matmul_bits", "11");
  info.location = hardware.location;
  info.automatic = hardware.type != VK_PHYSICAL_DEVICE_TYPE_CPU;
  return info;
}

}  // namespace keel::vulkan
