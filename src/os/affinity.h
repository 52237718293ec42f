#pragma once

#include <sched.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// Logical processors, by the system's numbers. It never allocates.
class CpuSet {
 public:
  static constexpr int kMostCpus = 8192;

  /// Where the calling thread may run.
  static CpuSet allowed() noexcept;
  /// Such as "0-3+8". Nothing if it is malformed.
  static std::optional<CpuSet> parse(std::string_view text);
  std::string to_string() const;

  void add(int cpu) noexcept;
  void add(const CpuSet& other) noexcept;
  void intersect(const CpuSet& other) noexcept;
  void remove(const CpuSet& other) noexcept;
  bool has(int cpu) const noexcept;
  bool empty() const noexcept;
  bool operator==(const CpuSet& other) const noexcept;

  /// The members of each physical core. `root` stands in for "/" in tests.
  std::vector<CpuSet> cores(const std::string& root = "") const;

  /// Keeps the calling thread, and those that it starts, on these processors.
  bool confine_this_thread() const noexcept;

 private:
  std::array<cpu_set_t, kMostCpus / CPU_SETSIZE> mask_{};
};

/// Keeps the calling thread on some processors, if any are given. Where these are nested, only the outermost
/// lets it go again. So one around many short ones saves their system calls.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const std::optional<CpuSet>& cpus = std::nullopt) noexcept;
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;
  ~ScopedAffinity();

 private:
  std::optional<CpuSet> before_;
  std::optional<CpuSet> current_;
};

}  // namespace keel
