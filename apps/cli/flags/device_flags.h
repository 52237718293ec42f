#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cli/flags/command_line.h"
#include "cli/flags/worker_flags.h"
#include "keel/engine/model.h"

// The options that say where a model runs.

namespace keel::cli {

inline constexpr std::int32_t kMaxThreads = 1024;

/// Whether the list is `all`, which `WorkerFlags::resolve` spells out.
bool stands_for_all(std::span<const DeviceSpec> devices);
bool is_remote(const DeviceSpec& spec);
/// Fails if a driver or an option does not exist. A remote device passes, like one that this machine lacks.
Status check_devices(std::span<const DeviceSpec> devices);

Result<SplitMode> parse_split_mode(std::string_view text);
std::string_view to_string(SplitMode mode);
/// "3,1" or "3/1".
Result<std::vector<float>> parse_shares(std::string_view text);
/// A count or `all`; nothing for `auto` and -1.
Result<std::optional<std::int32_t>> parse_accelerator_layers(std::string_view text);

/// Declares --device, -t, -sm, -ts, -ngl, -nopo, --deterministic, --rpc-retry and the workers' options. Both
/// targets must outlive the parsing.
void add_device_options(CommandLine& line, ModelOptions& options, WorkerFlags& workers);
/// Declares -cmoe, -ncmoe and -ot, which the above includes.
void add_override_options(CommandLine& line, ModelOptions& options);
void add_deterministic_option(CommandLine& line, bool& deterministic);

}  // namespace keel::cli
