#include "cli/flags/device_flags.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/values.h"
#include "keel/backends/devices.h"
#include "tokenizer/pattern.h"

namespace keel::cli {
namespace {

constexpr std::array<std::string_view, 3> kSplitModes = {"none", "layer", "tensor"};

/// A comma counts only after a device, so a pattern may hold one.
Status add_overrides(std::string_view text, std::vector<WeightOverride>& overrides) {
  do {
    const std::size_t equals = text.find('=');
    const std::string_view rule = text.substr(0, text.find_first_of(",;", equals));
    if (equals == std::string_view::npos) return wrong_value(text, "REGEX=DEVICE, such as exps=CPU");
    KEEL_TRY(text::Pattern::compile(rule.substr(0, equals)).status());
    KEEL_ASSIGN(const std::vector<DeviceSpec> device, DeviceSpec::parse_list(rule.substr(equals + 1)));
    if (device.empty()) return wrong_value(rule, "REGEX=DEVICE, such as exps=CPU");
    overrides.push_back({std::string(rule.substr(0, equals)), device.front()});
    text.remove_prefix(std::min(rule.size() + 1, text.size()));
  } while (!text.empty());
  return {};
}

}  // namespace

bool stands_for_all(std::span<const DeviceSpec> devices) {
  return devices.size() == 1 && devices[0].driver == "all" && devices[0].options.empty();
}

bool is_remote(const DeviceSpec& spec) { return spec.driver == "rpc"; }

Status check_devices(std::span<const DeviceSpec> devices) {
  if (stands_for_all(devices)) return {};
  for (const DeviceSpec& spec : devices) {
    if (is_remote(spec)) continue;
    const Result<Device> device = open_device(spec);
    if (device.status().code() == StatusCode::kInvalidArgument) return device.status();
  }
  return {};
}

Result<SplitMode> parse_split_mode(std::string_view text) {
  if (parse_choice(text, {"row"}).ok())
    return error(StatusCode::kInvalidArgument,
                 "'{}' is not supported: use -sm tensor, which also splits the KV cache.", printable(text));
  KEEL_ASSIGN(const std::size_t choice, parse_choice(text, {kSplitModes.begin(), kSplitModes.end()}));
  return static_cast<SplitMode>(choice);
}

std::string_view to_string(SplitMode mode) { return kSplitModes.at(static_cast<std::size_t>(mode)); }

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

void add_override_options(CommandLine& line, ModelOptions& options) {
  line.add_flag("-cmoe,--cpu-moe", "Keep all experts on the CPU",
                [&options] { options.cpu_expert_layers = kMaxCount; });
  line.add_value("-ncmoe,--n-cpu-moe", "N",
                 "Keep those of the first N layers there (default: as few as need be)",
                 into_integer(options.cpu_expert_layers, 0));
  line.add_value("-ot,--override-tensor", "REGEX=DEVICE,...", "Put the weights that match on a device",
                 [&options](std::string_view text) { return add_overrides(text, options.overrides); });
}

void add_device_options(CommandLine& line, ModelOptions& options, WorkerFlags& workers) {
  line.add_value("-dev,--device", "DEVICE,...", "NAME[:INDEX][:key=value]..., such as opencl:0,cpu:memory=2G",
                 [&options](std::string_view text) -> Status {
                   if (text.empty()) return wrong_value(text, "a device");
                   KEEL_ASSIGN(options.devices, DeviceSpec::parse_list(text));
                   return check_devices(options.devices).within(printable(text));
                 });
  line.add_value("-sm,--split-mode", "MODE", "layer (default), tensor, or none for the first device alone",
                 into(options.split, parse_split_mode));
  line.add_value("-ts,--tensor-split", "N,...",
                 "Each device's share of the model (default: by speed or memory)",
                 into(options.shares, parse_shares));
  line.add_value("-ngl,--gpu-layers,--n-gpu-layers", "N", "Only the last N layers go to accelerators",
                 into(options.accelerator_layers, parse_accelerator_layers));
  line.add_value("-t,--threads", "N", "CPU threads (default: one per core)",
                 [&options](std::string_view text) {
                   options.threads = 0;
                   return text == "-1" ? Status() : into_integer(options.threads, 1, kMaxThreads)(text);
                 });
  add_override_options(line, options);
  line.add_flag("-nopo,--no-op-offload", "Let no long prompt send the CPU's experts to a card",
                [&options] { options.borrow_experts = false; });
  add_deterministic_option(line, options.deterministic);
  workers.declare(line);
  line.add_check([&] { return workers.check(options.devices); });
  line.add_value("--rpc-retry", "SECONDS", "How long to wait for a lost worker (default: 15)",
                 into_real(options.reconnect_seconds, 0, RemoteOptions::kLongestTimeout));
}

}  // namespace keel::cli
