#include "placement/device_list.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "keel/backends/devices.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "placement/core_division.h"

namespace keel::engine {
namespace {

constexpr std::size_t kMaxDevices = 256;

Status validate(const ModelOptions& options) {
  if (options.threads < 0)
    return error(kInvalid, "the thread count must not be negative, but is {}", options.threads);
  if (options.split > SplitMode::kTensor) return error(kInvalid, "the split mode has an unknown value");
  if (options.accelerator_layers.value_or(0) < 0) {
    return error(kInvalid, "accelerator_layers must not be negative, but is {}", *options.accelerator_layers);
  }
  if (options.cpu_expert_layers.value_or(0) < 0)
    return error(kInvalid, "cpu_expert_layers must not be negative, but is {}", *options.cpu_expert_layers);
  if (options.devices.size() > kMaxDevices) {
    return error(kInvalid, "a model runs on at most {} devices, not {}", kMaxDevices, options.devices.size());
  }
  if (!(options.reconnect_seconds >= 0))
    return error(kInvalid, "reconnect_seconds must be 0 or more, not {}", options.reconnect_seconds);
  for (const float share : options.shares) {
    if (!std::isfinite(share) || share < 0)
      return error(kInvalid, "a share must be 0 or more, not {}", share);
  }
  return {};
}

bool is_deterministic(const DeviceInfo& device) {
  const std::pair<std::string, std::string> denial = {"deterministic", "no"};
  return std::find(device.properties.begin(), device.properties.end(), denial) == device.properties.end();
}

Result<Device> open_with_threads(DeviceSpec spec, int threads) {
  if (spec.driver == "cpu" && threads > 0 && spec.option("threads") == nullptr) {
    spec.options.emplace_back("threads", std::to_string(threads));
  }
  return open_device(spec);
}

/// An accelerator that nobody asked for is left out if it does not suit or does not open.
Result<std::vector<Device>> open_automatic(const ModelOptions& options) {
  std::vector<Device> devices;
  std::vector<DeviceInfo> found;
  if (options.accelerator_layers != 0) {
    KEEL_ASSIGN(found, list_automatic_devices());
  }
  for (const DeviceInfo& info : found) {
    if (info.name == "cpu" || (options.deterministic && !is_deterministic(info))) continue;
    Result<Device> device = open_device(info.name);
    if (!device.ok()) {
      log_message(LogLevel::kWarning, fmt::format("not using {}: {}", info.name, device.status().message()));
      continue;
    }
    devices.push_back(*std::move(device));
    if (options.split == SplitMode::kNone) return devices;
  }
  if (options.split == SplitMode::kTensor && !devices.empty()) return devices;  // A CPU would hold them up.
  KEEL_ASSIGN(Device cpu, open_with_threads({.driver = "cpu"}, options.threads));
  devices.push_back(std::move(cpu));
  return devices;
}

}  // namespace

Result<DeviceList> DeviceList::open(const ModelOptions& options) {
  KEEL_TRY(validate(options));
  std::vector<Device> devices;
  if (options.devices.empty()) {
    KEEL_ASSIGN(devices, open_automatic(options));
  }
  decltype(DeviceList::openers) openers;
  std::vector<DeviceSpec> specs = options.devices;
  if (options.split == SplitMode::kTensor) {
    KEEL_ASSIGN(specs, with_separate_cores(std::move(specs), options.shares, options.threads));
  }
  for (const DeviceSpec& spec : specs) {
    openers.emplace_back([spec, threads = options.threads] { return open_with_threads(spec, threads); });
    KEEL_ASSIGN(Device device, openers.back()());
    devices.push_back(std::move(device));
    if (options.split == SplitMode::kNone) break;
  }
  KEEL_ASSIGN(DeviceList list, adopt(std::move(devices), options));
  list.openers = std::move(openers);
  return list;
}

Result<DeviceList> DeviceList::adopt(std::vector<Device> devices, const ModelOptions& options) {
  const std::size_t count = devices.size();
  DeviceList list{std::move(devices), count};
  bool has_cpu = false;
  for (std::size_t device = 0; device < count; ++device) {
    has_cpu = has_cpu || list.is_cpu(device);
    if (!options.deterministic || is_deterministic(list.devices[device].info())) continue;
    return error(StatusCode::kUnsupported,
                 "{}: deterministic results are not supported: this device's logits depend on the size of a "
                 "pass. Leave out the device or the option.",
                 list.label(device))
        .with_cause(Cause::kNotDeterministic);
  }
  if (has_cpu) return list;
  KEEL_ASSIGN(Device cpu, open_with_threads({.driver = "cpu"}, options.threads));
  list.devices.push_back(std::move(cpu));
  if (options.accelerator_layers && options.split != SplitMode::kTensor) ++list.listed;
  return list;
}

std::string DeviceList::label(std::size_t device) const {
  const std::string& name = devices[device].info().name;
  const auto namesake = [&](const Device& other) { return other.info().name == name; };
  if (std::count_if(devices.begin(), devices.end(), namesake) == 1) return name;
  return fmt::format("{}#{}", name, std::count_if(devices.begin(), devices.begin() + device, namesake) + 1);
}

}  // namespace keel::engine
