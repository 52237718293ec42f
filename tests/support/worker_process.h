#pragma once

#include <fstream>

#include "support/cli_fixture.h"

namespace keel::test {

inline bool has_workers() { return !contains(output_of({"devices"}), "built without gRPC"); }

/// `keel worker`, listening on a free port.
class WorkerProcess : public Process {
 public:
  explicit WorkerProcess(std::string_view flags = "--device cpu -t 1", const Arguments& more = {},
                         const Launch& launch = {})
      : Process(words("worker --listen 127.0.0.1:0 " + std::string(flags), more), launch) {
    while (!output_so_far().ends_with('\n')) {
      if (!read_output()) throw std::runtime_error("the worker did not start: " + errors_so_far());
    }
    constexpr std::string_view kAnnouncement = "listening on ";
    if (!output_so_far().starts_with(kAnnouncement)) throw std::runtime_error(output_so_far());
    address_ = trim(std::string_view(output_so_far()).substr(kAnnouncement.size()));
  }

  const std::string& address() const { return address_; }
  int port() const { return std::stoi(address_.substr(address_.rfind(':') + 1)); }

 private:
  std::string address_;
};

/// A number from the kernel's status of the process.
inline std::size_t status_field(const Process& process, const std::string& name) {
  std::ifstream status("/proc/" + std::to_string(process.id()) + "/status");
  for (std::string word; status >> word;) {
    if (word == name + ":" && status >> word) return std::stoul(word);
  }
  throw std::runtime_error("the process has no " + name);
}

}  // namespace keel::test
