#include "cli/device_flags.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/values.h"
#include "keel/backends/devices.h"

namespace keel::cli {
namespace {

/// "CUDA0" becomes "CUDA:0".
std::string with_separate_index(std::string_view name) {
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  if (name.find(':') != std::string_view::npos || digits == 0 || digits == name.size())
    return std::string(name);
  return fmt::format("{}:{}", name.substr(0, digits), name.substr(digits));
}

template <class Target, class Parse>
Setter into(Target& target, Parse parse) {
  return [&target, parse](std::string_view text) -> Status {
    KEEL_ASSIGN(target, parse(text));
    return {};
  };
}

}  // namespace

Result<std::vector<DeviceSpec>> parse_devices(std::string_view text, char separator) {
  std::vector<DeviceSpec> devices;
  if (text == "auto" || text == "all") return devices;
  for (const std::string_view name : split(text == "none" ? "cpu" : text, separator)) {
    KEEL_ASSIGN(DeviceSpec spec, DeviceSpec::parse(with_separate_index(trim(name))));
    devices.push_back(std::move(spec));
  }
  return devices;
}

Status check_devices(std::span<const DeviceSpec> devices) {
  for (const DeviceSpec& spec : devices) {
    const Result<Device> device = open_device(spec);
    if (device.status().code() == StatusCode::kInvalidArgument) return device.status();
  }
  return {};
}

Result<SplitMode> parse_split_mode(std::string_view text) {
  if (parse_choice(text, {"row", "tensor"}).ok()) {
    return error(
        StatusCode::kInvalidArgument,
        "'{}' is not supported: this version of Keel splits a model only between layers. Use -sm layer.",
        printable(text));
  }
  KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {"none", "layer"}));
  return static_cast<SplitMode>(choice);
}

std::string_view to_string(SplitMode mode) { return mode == SplitMode::kNone ? "none" : "layer"; }

Result<std::vector<float>> parse_shares(std::string_view text) {
  std::string list(text);
  std::replace_if(
      list.begin(), list.end(), [](char c) { return c == '/' || c == ';'; }, ',');
  std::vector<float> shares;
  for (const std::string_view item : split(list, ',')) {
    KEEL_ASSIGN(shares.emplace_back(), parse_real(item, 0, std::numeric_limits<float>::max()));
  }
  return shares;
}

Result<std::optional<std::int32_t>> parse_accelerator_layers(std::string_view text) {
  if (text == "auto" || text == "-1") return std::optional<std::int32_t>();
  if (text == "all") return std::optional(kMaxCount);
  KEEL_ASSIGN(const std::int32_t count, parse_integer(text, 0));
  return std::optional(count);
}

void add_deterministic_option(CommandLine& line, bool& deterministic) {
  line.add_flag("--deterministic", "Refuse devices whose logits depend on -ub",
                [&deterministic] { deterministic = true; });
}

void add_device_options(CommandLine& line, ModelOptions& options) {
  line.add_value("-dev,--device", "DEVICE,...", "NAME[:INDEX][:key=value]..., such as opencl:0,cpu:memory=2G",
                 [&options](std::string_view text) -> Status {
                   KEEL_ASSIGN(options.devices, parse_devices(text, ','));
                   return check_devices(options.devices).within(printable(text));
                 });
  line.add_value("-sm,--split-mode", "MODE", "layer (default), or none for the first device alone",
                 into(options.split, parse_split_mode));
  line.add_value("-ts,--tensor-split", "N,...",
                 "Each device's share of the layers (default: fill the fastest)",
                 into(options.shares, parse_shares));
  line.add_value("-ngl,--gpu-layers,--n-gpu-layers", "N", "Only the last N layers go to accelerators",
                 into(options.accelerator_layers, parse_accelerator_layers));
  line.add_value("-t,--threads", "N", "CPU threads (default: one per core)",
                 [&options](std::string_view text) {
                   options.threads = 0;
                   return text == "-1" ? Status() : into_integer(options.threads, 1, kMaxThreads)(text);
                 });
  add_deterministic_option(line, options.deterministic);
}

}  // namespace keel::cli
