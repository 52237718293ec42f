#include "keel/backends/devices.h"

#include "base/errors.h"
#include "base/strings.h"
#include "cli/commands/commands.h"
#include "cli/flags/common_flags.h"
#include "cli/flags/device_flags.h"
#include "cli/output/remedies.h"

namespace keel::cli {
namespace {

/// A driver without devices is a row with the reason.
Row device_row(Format format, const DeviceInfo& device, const Status& absence) {
  const auto size = [&](std::uint64_t bytes) {
    if (!absence.ok()) return Cell();
    return format == Format::kMarkdown ? Cell(format_bytes(bytes)) : Cell(bytes);
  };
  std::vector<std::string> abilities;
  abilities.reserve(device.properties.size() + 1);
  if (!device.address.empty()) abilities.push_back("worker=" + device.address);
  for (const auto& [key, value] : device.properties) abilities.push_back(key + "=" + value);
  return {{"name", device.name},
          {"available", absence.ok()},
          {"description", absence.ok() ? device.description : with_flag(absence).message()},
          {"memory_total", size(device.memory_total), Align::kRight},
          {"memory_free", size(std::min(device.memory_available, device.memory_limit)), Align::kRight},
          {"abilities", join(abilities, " ")}};
}

Status list(CommandLine& line) {
  Format format = Format::kMarkdown;
  WorkerFlags workers;
  workers.declare(line);
  add_format_option(line, format);
  KEEL_TRY(parse_with_common_flags(line));
  return print_devices(format, workers);
}

}  // namespace

Status print_devices(Format format, const WorkerFlags& workers) {
  KEEL_ASSIGN(const std::vector<RemoteDevice> remote, workers.list());
  KEEL_ASSIGN(const std::vector<DriverReport> drivers, list_devices());
  std::vector<Row> rows;
  // First the devices that a run would choose by itself, in its order.
  rows.reserve(remote.size());
  for (const RemoteDevice& device : remote) rows.push_back(device_row(format, device.info, {}));
  for (const bool automatic : {true, false}) {
    for (const DriverReport& driver : drivers) {
      for (const DeviceInfo& device : driver.devices) {
        if (device.automatic == automatic) rows.push_back(device_row(format, device, {}));
      }
      if (!automatic && !driver.absence.ok() && (remote.empty() || !is_remote({driver.name})))
        rows.push_back(device_row(format, {.name = driver.name}, driver.absence));
    }
  }
  return print_table(format, std::move(rows));
}

const Command kDevices = {{"devices", "List the devices, and why any driver has none",
                           "A name from this list goes after --device.\n\n"
                           "Example:\n  keel devices -o json"},
                          list};

}  // namespace keel::cli
