#include "os/affinity.h"

#include <fmt/core.h>

#include <map>

#include "base/strings.h"
#include "os/files.h"

namespace keel {
namespace {

/// With this model, a thread's first use allocates nothing.
[[gnu::tls_model("initial-exec")]] thread_local ScopedAffinity* outermost_confinement = nullptr;

}  // namespace

CpuSet CpuSet::allowed() noexcept {
  CpuSet set;
  if (sched_getaffinity(0, sizeof mask_, set.mask_.data()) != 0) set.add(0);
  return set;
}

std::optional<CpuSet> CpuSet::parse(std::string_view text) {
  CpuSet set;
  for (const std::string_view range : split(text, '+')) {
    const std::vector<std::string_view> ends = split(range, '-');
    const int first = parse_number<int>(ends.front()).value_or(-1);
    const int last = parse_number<int>(ends.back()).value_or(-1);
    if (ends.size() > 2 || first < 0 || last < first || last >= kMostCpus) return std::nullopt;
    for (int cpu = first; cpu <= last; ++cpu) set.add(cpu);
  }
  return set;
}

std::string CpuSet::to_string() const {
  std::vector<std::string> ranges;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (!has(cpu)) continue;
    const int first = cpu;
    while (has(cpu + 1)) ++cpu;
    ranges.push_back(first == cpu ? std::to_string(cpu) : fmt::format("{}-{}", first, cpu));
  }
  return join(ranges, "+");
}

void CpuSet::add(int cpu) noexcept { CPU_SET_S(cpu, sizeof mask_, mask_.data()); }

void CpuSet::add(const CpuSet& other) noexcept {
  CPU_OR_S(sizeof mask_, mask_.data(), mask_.data(), other.mask_.data());
}

void CpuSet::intersect(const CpuSet& other) noexcept {
  CPU_AND_S(sizeof mask_, mask_.data(), mask_.data(), other.mask_.data());
}

bool CpuSet::has(int cpu) const noexcept { return CPU_ISSET_S(cpu, sizeof mask_, mask_.data()); }

bool CpuSet::empty() const noexcept { return CPU_COUNT_S(sizeof mask_, mask_.data()) == 0; }

bool CpuSet::operator==(const CpuSet& other) const noexcept {
  return CPU_EQUAL_S(sizeof mask_, mask_.data(), other.mask_.data());
}

void CpuSet::remove(const CpuSet& other) noexcept {
  CpuSet common = other;
  common.intersect(*this);
  CPU_XOR_S(sizeof mask_, mask_.data(), mask_.data(), common.mask_.data());
}

std::vector<CpuSet> CpuSet::cores(const std::string& root) const {
  std::vector<CpuSet> cores;
  std::map<std::string, std::size_t> positions;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (!has(cpu)) continue;
    const std::string path =
        fmt::format("{}/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", root, cpu);
    const Result<std::string> siblings = read_file(path, std::size_t{1} << 16);
    const auto [position, is_new] =
        positions.try_emplace(siblings.ok() && !siblings->empty() ? *siblings : path, cores.size());
    if (is_new) cores.emplace_back();
    cores[position->second].add(cpu);
  }
  return cores;
}

bool CpuSet::confine_this_thread() const noexcept {
  return sched_setaffinity(0, sizeof mask_, mask_.data()) == 0;
}

ScopedAffinity::ScopedAffinity(const std::optional<CpuSet>& cpus) noexcept {
  if (outermost_confinement == nullptr) outermost_confinement = this;
  ScopedAffinity& outermost = *outermost_confinement;
  if (!cpus || cpus == outermost.current_) return;
  if (!outermost.before_) outermost.before_ = CpuSet::allowed();
  outermost.current_ = cpus;
  cpus->confine_this_thread();
}

ScopedAffinity::~ScopedAffinity() {
  if (outermost_confinement == this) outermost_confinement = nullptr;
  if (before_) before_->confine_this_thread();
}

}  // namespace keel
