#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"
#include "keel/backends/remote.h"

namespace keel::cli {

/// The shared secret: the file's text if one is named, or else KEEL_TOKEN. Empty if there is none.
Result<std::string> read_secret(const std::string& token_file);

/// The options with which a command reaches workers.
class WorkerFlags {
 public:
  /// Declares --rpc, --rpc-timeout, --token-file and --insecure.
  void declare(CommandLine& line);
  double timeout_seconds() const { return timeout_seconds_; }
  bool is_insecure() const { return insecure_; }
  bool given() const { return !addresses_.empty(); }

  /// Fails if a device needs --rpc and there is none, or has an option that a remote one does not take.
  Status check(std::span<const DeviceSpec> named) const;
  /// Connects to every worker.
  Result<std::vector<RemoteDevice>> list() const;
  /// What --device comes to: no names stand for the workers' devices, and `all` for those and the local ones.
  Result<std::vector<DeviceSpec>> resolve(std::span<const DeviceSpec> named) const;

 private:
  std::vector<std::string> addresses_;
  std::string token_file_;
  float timeout_seconds_ = RemoteOptions().timeout_seconds;
  bool insecure_ = false;
  mutable bool has_warned_ = false;
};

}  // namespace keel::cli
