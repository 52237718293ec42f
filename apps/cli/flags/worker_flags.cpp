#include "cli/flags/worker_flags.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/device_flags.h"
#include "cli/flags/values.h"
#include "keel/base/log.h"
#include "os/address.h"
#include "os/files.h"
#include "os/process.h"
#include "os/text_file.h"

namespace keel::cli {
namespace {

void warn_if_exposed(const std::string& worker) {
  const Result<Address> address = Address::parse(worker);
  const Result<std::vector<Address>> numeric = address.ok() ? address->resolve() : address.status();
  if (!numeric.ok() || numeric->front().is_loopback()) return;
  log_message(LogLevel::kWarning,
              fmt::format("there is no secret, so prompts and weights go to {} unencrypted", worker));
}

}  // namespace

Result<std::string> read_secret(const std::string& token_file) {
  constexpr std::size_t kLongestFile = 4096;
  if (token_file.empty()) return std::string(trim(trusted_environment("KEEL_TOKEN")));
  KEEL_ASSIGN(const std::string bytes, read_file(token_file, kLongestFile));
  const Result<std::string> text = text::decode_text_file(bytes);
  KEEL_TRY(text.status().within(token_file));
  if (trim(*text).empty())
    return error(StatusCode::kBadData, "{} is empty, and must hold the secret", token_file);
  return std::string(trim(*text));
}

void WorkerFlags::declare(CommandLine& line) {
  line.workers = this;
  line.add_value("--rpc", "HOST:PORT,...", "Workers, whose devices become rpc:0, rpc:1, ...",
                 [this](std::string_view text) -> Status {
                   for (const std::string_view item : split(text, ',')) {
                     KEEL_TRY(Address::parse(trim(item)).status());
                     addresses_.emplace_back(trim(item));
                   }
                   return {};
                 });
  line.add_value(
      "--rpc-timeout", "SECONDS", "How long a worker may stay silent (default: 15)",
      into_real(timeout_seconds_, RemoteOptions::kShortestTimeout, RemoteOptions::kLongestTimeout));
  line.add_value("--token-file", "FILE", "The workers' secret (default: $KEEL_TOKEN)",
                 into_text(token_file_));
  line.add_flag("--insecure", "Do without a secret or a key, and without the warning",
                [this] { insecure_ = true; });
}

Status WorkerFlags::check(std::span<const DeviceSpec> named) const {
  for (const DeviceSpec& spec : named) {
    if (!is_remote(spec)) continue;
    if (addresses_.empty())
      return error(kInvalid, "the device RPC{} needs a worker; add some with --rpc HOST:PORT", spec.index);
    for (const auto& [key, value] : spec.options) {
      if (key != "memory")
        return error(kInvalid, "rpc:{} takes only memory=. Give '{}' to its worker.", spec.index,
                     printable(key));
    }
  }
  return {};
}

Result<std::vector<RemoteDevice>> WorkerFlags::list() const {
  if (addresses_.empty()) return std::vector<RemoteDevice>();
  keep_free_memory();
  KEEL_ASSIGN(const std::string secret, read_secret(token_file_));
  KEEL_ASSIGN(auto devices, list_remote_devices(addresses_, {secret, timeout_seconds_}));
  if (secret.empty() && !insecure_ && !std::exchange(has_warned_, true))
    std::for_each(addresses_.begin(), addresses_.end(), warn_if_exposed);
  return devices;
}

Result<std::vector<DeviceSpec>> WorkerFlags::resolve(std::span<const DeviceSpec> named) const {
  KEEL_ASSIGN(const std::vector<RemoteDevice> remote, list());
  return resolve_devices(named, remote);
}

}  // namespace keel::cli
