#include "os/host.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>
#include <vector>

#include "base/strings.h"
#include "os/affinity.h"
#include "os/files.h"
#include "os/pages.h"

namespace keel {
namespace {

std::string read_or_empty(const std::string& path) {
  Result<std::string> text = read_file(path, std::size_t{16} << 20);
  return text.ok() ? *std::move(text) : std::string();
}

/// The number that the text starts with. "max" and "-1", which mean no limit, give nothing.
std::optional<std::uint64_t> leading_number(std::string_view text) {
  text = trim(text);
  std::uint64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return std::nullopt;
  return value;
}

/// What follows `key` on the first line that starts with it.
std::string_view field(std::string_view text, std::string_view key) {
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

/// The folders of this process's cgroup and its ancestors, for cgroup v2 and for a v1 controller.
/// A limit in any of them applies.
std::vector<std::string> cgroup_folders(const std::string& root, std::string_view controller) {
  std::vector<std::string> folders;
  const std::string membership = read_or_empty(root + "/proc/self/cgroup");
  for (const std::string_view line : split(membership, '\n')) {
    const std::vector<std::string_view> parts = split(line, ':');
    if (parts.size() < 3) continue;
    const std::vector<std::string_view> controllers = split(parts[1], ',');
    const bool unified = parts[1].empty();
    if (!unified && std::find(controllers.begin(), controllers.end(), controller) == controllers.end())
      continue;
    std::string_view path = line.substr(parts[0].size() + parts[1].size() + 2);
    while (true) {
      folders.push_back(fmt::format("{}/sys/fs/cgroup/{}{}/", root, unified ? "" : controller, path));
      const std::size_t slash = path.rfind('/');
      if (slash == std::string_view::npos) break;
      path = path.substr(0, slash);
    }
  }
  return folders;
}

std::optional<std::uint64_t> cpu_quota(const std::string& folder) {
  const std::string v2 = read_or_empty(folder + "cpu.max");
  const auto quota = leading_number(v2.empty() ? read_or_empty(folder + "cpu.cfs_quota_us") : v2);
  const auto period =
      leading_number(v2.empty() ? read_or_empty(folder + "cpu.cfs_period_us") : v2.substr(v2.find(' ') + 1));
  if (!quota || !period || *period == 0) return std::nullopt;
  // Rounded down: threads that overdraw the quota are all stopped until the period ends.
  return *quota / *period;
}

void apply_cgroup_limit(const std::string& folder, HostMemory& memory) {
  const auto either = [&](const char* v2, const char* v1) {
    const std::string text = read_or_empty(folder + v2);
    return leading_number(text.empty() ? read_or_empty(folder + v1) : text);
  };
  const auto limit = either("memory.max", "memory.limit_in_bytes");
  if (!limit) return;
  // The group's usage includes its page cache, which the kernel gives back on demand.
  const std::string stat = read_or_empty(folder + "memory.stat");
  const auto pages = [&](const std::string& kind) {
    return leading_number(field(stat, "total_" + kind))
        .value_or(leading_number(field(stat, kind)).value_or(0));
  };
  const std::uint64_t usage = either("memory.current", "memory.usage_in_bytes").value_or(0);
  const std::uint64_t pinned = usage - std::min(usage, pages("active_file ") + pages("inactive_file "));
  memory.total = std::min(memory.total, *limit);
  memory.available = std::min(memory.available, *limit - std::min(*limit, pinned));
}

/// A column of /proc/self/statm, in bytes; 0 if it cannot be read.
std::uint64_t mapped_bytes(int column) {
  const Descriptor file(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));
  std::array<char, 256> line{};
  if (!file.valid() || read(file.get(), line.data(), line.size() - 1) <= 0) return 0;
  std::string_view rest = line.data();
  for (; column > 0; --column) rest.remove_prefix(rest.find(' ') + 1);
  return leading_number(rest).value_or(0) * page_size();
}

}  // namespace

std::string cpu_name(const std::string& root) {
  const std::string info = read_or_empty(root + "/proc/cpuinfo");
  const std::string_view line = field(info, "model name");
  if (!line.empty()) return std::string(trim(line.substr(line.find(':') + 1)));
  utsname system{};
  return uname(&system) == 0 ? system.machine : "unknown processor";
}

std::string host_name() {
  utsname system{};
  return uname(&system) == 0 ? system.nodename : "unknown host";
}

int default_thread_count(const std::string& root) {
  std::uint64_t count = CpuSet::allowed().cores(root).size();
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    count = std::min(count, cpu_quota(folder).value_or(count));
  }
  return static_cast<int>(std::max<std::uint64_t>(count, 1));
}

HostMemory host_memory(const std::string& root) {
  const std::string info = read_or_empty(root + "/proc/meminfo");
  const auto bytes = [&](std::string_view key, std::uint64_t fallback) {
    const auto kib = leading_number(field(info, key));
    return kib ? *kib * 1024 : fallback;
  };
  HostMemory memory;
  memory.total = bytes("MemTotal:", static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_size());
  memory.available = bytes("MemAvailable:", memory.total);
  for (const std::string& folder : cgroup_folders(root, "memory")) apply_cgroup_limit(folder, memory);
  const HostMemory space = address_space();
  return {std::min(memory.total, space.total), std::min(memory.available, space.available)};
}

HostMemory address_space() noexcept {
  constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();
  constexpr int kAllColumn = 0;
  constexpr int kDataColumn = 5;
  HostMemory space{kUnlimited, kUnlimited};
  for (const auto& [resource, column] : {std::pair{RLIMIT_AS, kAllColumn}, {RLIMIT_DATA, kDataColumn}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    const std::uint64_t bytes = limit.rlim_cur;
    space.total = std::min(space.total, bytes);
    space.available = std::min(space.available, bytes - std::min(bytes, mapped_bytes(column)));
  }
  return space;
}

}  // namespace keel
