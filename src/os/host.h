#pragma once

#include <cstdint>
#include <string>

namespace keel {

/// Facts about this machine and this process's share of it. `root` stands in for "/" in tests.

/// The processor's name, such as "AMD EPYC 7763".
std::string cpu_name(const std::string& root = "");

std::string host_name();

/// One thread per physical core in the affinity mask, capped by the cgroup CPU quota. At least 1.
int default_thread_count(const std::string& root = "");

struct HostMemory {
  std::uint64_t total = 0;      ///< Installed, or a limit of the cgroup or the process if that is lower.
  std::uint64_t available = 0;  ///< What can be taken now without swapping or being killed.
};
HostMemory host_memory(const std::string& root = "");

/// What `ulimit -v` and `ulimit -d` allow now. They count pages whether or not they were ever touched, so
/// this is exact at any moment. Costs two system calls if neither is set, and never allocates.
HostMemory address_space() noexcept;

}  // namespace keel
