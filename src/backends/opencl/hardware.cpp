#include "backends/opencl/hardware.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>

#include "base/errors.h"
#include "base/strings.h"
#include "device/memory_budget.h"
#include "device/options.h"
#include "keel/device/backend.h"
#include "os/files.h"

namespace keel::opencl {
namespace {

/// Zeros if the driver does not say.
template <class T>
T fact(cl_device_id device, cl_device_info which) {
  T value{};
  return api().clGetDeviceInfo(device, which, sizeof(value), &value, nullptr) == CL_SUCCESS ? value : T{};
}

std::string text(cl_device_id device, cl_device_info which) {
  return text_info(api().clGetDeviceInfo, device, which);
}

/// 12 for "OpenCL 1.2 ...", and 0 for what is not of that form.
int version_of(std::string_view version) {
  const std::vector<std::string_view> words = split(version, ' ');
  const std::vector<std::string_view> numbers = split(words.size() > 1 ? words[1] : "", '.');
  if (numbers.size() < 2) return 0;
  return 10 * parse_number<std::uint8_t>(numbers[0]).value_or(0) +
         parse_number<std::uint8_t>(numbers[1]).value_or(0);
}

Result<Hardware> examine(cl_platform_id platform, cl_device_id id) {
  const std::string version = text(id, CL_DEVICE_VERSION);
  const std::string extensions = " " + text(id, CL_DEVICE_EXTENSIONS) + " ";
  const auto has = [&](std::string_view name) {
    return extensions.find(fmt::format(" {} ", name)) != std::string::npos;
  };

  Hardware hardware{.platform = platform, .id = id, .name = printable(trim(text(id, CL_DEVICE_NAME)))};
  hardware.platform_name = printable(trim(text_info(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME)));
  hardware.identity = fmt::format("{}\n{}\n{}\n{}\n{}\n", hardware.platform_name,
                                  text_info(api().clGetPlatformInfo, platform, CL_PLATFORM_VERSION),
                                  hardware.name, version, text(id, CL_DRIVER_VERSION));
  hardware.is_host_processor = (fact<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  hardware.shares_host_memory = fact<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  hardware.memory = fact<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE);
  hardware.driver_version = printable(trim(text(id, CL_DRIVER_VERSION)));
  if (has("cl_khr_pci_bus_info")) {
    constexpr cl_device_info kPciAddress = 0x410F;  // Older headers lack CL_DEVICE_PCI_BUS_INFO_KHR.
    const auto [domain, bus, slot, function] = fact<std::array<cl_uint, 4>>(id, kPciAddress);
    if ((domain | bus | slot) != 0 && function == 0)
      hardware.location = detail::pci_location(domain, bus, slot);
  } else if (has("cl_amd_device_attribute_query")) {
    constexpr cl_device_info kTopology = 0x4037;  // Its last bytes are the bus, the slot and the function.
    const auto topology = fact<std::array<cl_uchar, 24>>(id, kTopology);
    if (topology[0] == 1) hardware.location = detail::pci_location(0, topology[21], topology[22]);
  }
  if (hardware.shares_host_memory)
    hardware.location = hardware.is_host_processor ? "" : detail::kIntegratedLocation;
  hardware.limits = {fact<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                     fact<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE),
                     fact<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS)};
  hardware.max_group = std::min(fact<std::size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE),
                                fact<std::array<std::size_t, 8>>(id, CL_DEVICE_MAX_WORK_ITEM_SIZES)[0]);
  hardware.vector = fact<cl_uint>(id, CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT) >= 8 ? 8 : 4;
  hardware.fma = (fact<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_FMA) != 0;
  // Scales are often subnormal, and only vload_half is sure to keep them on a device that may flush.
  constexpr cl_device_info kHalfConfig = 0x1033;
  hardware.fp16 = has("cl_khr_fp16") && (fact<cl_device_fp_config>(id, kHalfConfig) & CL_FP_DENORM) != 0;
  if (has("cl_khr_subgroups") && version_of(version) >= 20) {
    hardware.subgroup_language = version_of(version) >= 30 ? " -cl-std=CL3.0" : " -cl-std=CL2.0";
  }
  hardware.subgroups = !hardware.subgroup_language.empty() || has("cl_intel_subgroups");

  const auto lacks = [&](std::string_view what) {
    return error(StatusCode::kUnsupported, "{} {}", hardware.name, what);
  };
  if (version_of(version) < 12) return lacks("is older than OpenCL 1.2");
  if (fact<cl_bool>(id, CL_DEVICE_AVAILABLE) == 0) return lacks("is not available");
  if (fact<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE) == 0) return lacks("has no compiler");
  if (text(id, CL_DEVICE_PROFILE) != "FULL_PROFILE" && !has("cles_khr_int64"))
    return lacks("has no 64-bit integers");
  if (fact<cl_bool>(id, CL_DEVICE_ENDIAN_LITTLE) == 0 || std::endian::native != std::endian::little) {
    return lacks("or its host is big-endian");
  }
  if (hardware.max_group < kLeastGroup || hardware.limits.local_bytes < gpu::kLeastLocalBytes) {
    return lacks("has too small work-groups or too little local memory");
  }
  return hardware;
}

/// Calls one of the clGet...IDs functions. Empty if it fails.
template <class Id, class Function, class... Subject>
std::vector<Id> list_ids(Function function, Subject... subject) {
  cl_uint count = 0;
  if (function(subject..., 0, nullptr, &count) != CL_SUCCESS) return {};
  std::vector<Id> ids(count);
  if (count == 0 || function(subject..., count, ids.data(), nullptr) != CL_SUCCESS) return {};
  return ids;
}

}  // namespace

Result<std::vector<Hardware>> find_hardware() {
  KEEL_TRY(load_api());
  // Some loaders and drivers do not survive being started from two threads at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto platforms = list_ids<cl_platform_id>(api().clGetPlatformIDs);
  if (platforms.empty()) {
    return error(StatusCode::kNotFound,
                 "there is no OpenCL platform. Install the OpenCL driver for your GPU.");
  }
  std::vector<Hardware> found;
  std::vector<std::string> reasons;
  for (cl_platform_id platform : platforms) {
    const auto ids =
        list_ids<cl_device_id>(api().clGetDeviceIDs, platform, cl_device_type{CL_DEVICE_TYPE_ALL});
    if (ids.empty())
      reasons.push_back(printable(text_info(api().clGetPlatformInfo, platform, CL_PLATFORM_NAME)) +
                        " has none");
    for (cl_device_id id : ids) {
      Result<Hardware> hardware = examine(platform, id);
      if (hardware.ok()) {
        // Two platforms that offer the same cards count them alike.
        const auto is_sibling = [&](const Hardware& other) {
          return other.platform == platform &&
                 fact<cl_uint>(other.id, CL_DEVICE_VENDOR_ID) == fact<cl_uint>(id, CL_DEVICE_VENDOR_ID);
        };
        if (hardware->location.empty() && !hardware->is_host_processor) {
          hardware->location =
              fmt::format("{}{:x}:{}", detail::kGuessedLocation, fact<cl_uint>(id, CL_DEVICE_VENDOR_ID),
                          std::ranges::count_if(found, is_sibling));
        }
        found.push_back(*std::move(hardware));
      } else {
        reasons.emplace_back(hardware.status().message());
      }
    }
  }
  if (found.empty())
    return error(StatusCode::kNotFound, "there is no usable OpenCL device: {}", join(reasons, "; "));
  std::vector<Hardware> ordered;
  for (const bool host : {false, true}) {
    std::copy_if(found.begin(), found.end(), std::back_inserter(ordered),
                 [&](const Hardware& hardware) { return hardware.is_host_processor == host; });
  }
  return ordered;
}

bool may_have_accelerators() {
  if (std::getenv("OCL_ICD_FILENAMES") != nullptr || std::getenv("OPENCL_VENDOR_PATH") != nullptr)
    return true;
  const char* chosen = std::getenv("OCL_ICD_VENDORS");
  const std::string folder = chosen != nullptr ? chosen : "/etc/OpenCL/vendors";
  const Result<std::vector<std::string>> names = list_folder(folder);
  if (names.status().code() == StatusCode::kOutOfMemory) throw std::bad_alloc();
  if (!names.ok()) return true;  // The loader may look elsewhere.
  for (const std::string& name : *names) {
    if (!name.ends_with(".icd")) continue;
    const Result<std::string> library = read_file(folder + "/" + name, 4096);
    if (!library.ok() || library->find("libpocl") == std::string::npos) return true;
  }
  return false;
}

Status apply_options(const DeviceSpec& spec, Hardware& hardware) {
  KEEL_TRY(
      backend::check_options(spec, std::array<std::string_view, 7>{"cache", "fp16", "subgroups", "vector",
                                                                   "max_alloc", "max_group", "max_local"}));
  KEEL_TRY(backend::apply_switch(spec, "cache", true, hardware.disk_cache));
  KEEL_TRY(backend::apply_switch(spec, "fp16", hardware.fp16, hardware.fp16));
  KEEL_TRY(backend::apply_switch(spec, "subgroups", hardware.subgroups, hardware.subgroups));
  KEEL_TRY(backend::apply_limit(spec, "max_alloc", 1024, hardware.limits.allocation_bytes));
  KEEL_TRY(backend::apply_limit(spec, "max_group", kLeastGroup, hardware.max_group));
  KEEL_TRY(backend::apply_limit(spec, "max_local", gpu::kLeastLocalBytes, hardware.limits.local_bytes));
  const std::string* vector = spec.option("vector");
  if (vector == nullptr) return {};
  if (*vector != "4" && *vector != "8")
    return error(StatusCode::kInvalidArgument, "vector must be 4 or 8, not '{}'", printable(*vector));
  hardware.vector = *vector == "4" ? 4 : 8;
  return {};
}

DeviceInfo describe(const Hardware& hardware, std::size_t index) {
  const std::string name = fmt::format("opencl:{}", index);
  // OpenCL cannot say what is free, so some is left to the driver and the display.
  DeviceInfo info{name, fmt::format("{} ({})", hardware.name, hardware.platform_name),
                  hardware.location.empty() ? name : hardware.location, hardware.memory,
                  hardware.memory - hardware.memory / 16};
  info.location = hardware.location;
  if (hardware.is_host_processor) {
    detail::draw_on_host(info, UINT64_MAX);
  } else if (hardware.shares_host_memory) {
    detail::draw_on_host(info, info.memory_available);
  }
  info.properties = {{"driver", hardware.driver_version},
                     {"fp16", hardware.fp16 ? "1" : "0"},
                     {"subgroups", hardware.subgroups ? "1" : "0"},
                     {"vector", std::to_string(hardware.vector)},
                     {"max_alloc", std::to_string(hardware.limits.allocation_bytes)},
                     {"max_group", std::to_string(hardware.max_group)},
                     {"max_local", std::to_string(hardware.limits.local_bytes)}};
  info.automatic = !hardware.is_host_processor;
  return info;
}

}  // namespace keel::opencl
