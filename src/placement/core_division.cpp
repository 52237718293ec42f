#include "placement/core_division.h"

#include <algorithm>
#include <map>

#include "base/strings.h"
#include "os/host.h"
#include "os/numa.h"

namespace keel::engine {

namespace {

/// A malformed option counts as absent. The device refuses it.
Result<CpuSet> cpus_open_to(const DeviceSpec& spec) {
  CpuSet cpus = CpuSet::allowed();
  if (const std::string* named = spec.option("cpus")) cpus.intersect(CpuSet::parse(*named).value_or(cpus));
  const std::string* numa = spec.option("numa");
  if (const std::optional<unsigned> number = parse_number<unsigned>(numa != nullptr ? *numa : "")) {
    KEEL_ASSIGN(const std::unique_ptr<NumaNode> node, NumaNode::find(*number));
    cpus.intersect(node->cpus());
  }
  return cpus;
}

}  // namespace

Result<DeviceSpec> with_part_of_the_cores(DeviceSpec spec, std::size_t part, std::size_t parts, int threads,
                                          const CpuSet& taken) {
  if (spec.driver != "cpu" || (parts == 1 && taken.empty()) || spec.option("cpus") != nullptr) return spec;
  KEEL_ASSIGN(const CpuSet all, cpus_open_to(spec));
  CpuSet cpus = all;
  cpus.remove(taken);
  if (cpus.empty()) cpus = all;
  const std::vector<CpuSet> cores = cpus.cores();
  const std::size_t each = cores.size() / parts;
  CpuSet own;
  for (const CpuSet& core : std::span(cores).subspan(part * each, each)) own.add(core);
  if (each > 0) spec.options.emplace_back("cpus", own.to_string());
  if (threads == 0 && spec.option("threads") == nullptr) {
    const std::size_t within_quota = default_thread_count() / parts;
    spec.options.emplace_back("threads",
                              std::to_string(std::max<std::size_t>(std::min(each, within_quota), 1)));
  }
  return spec;
}

Result<std::vector<DeviceSpec>> with_separate_cores(std::vector<DeviceSpec> specs,
                                                    std::span<const float> shares, int threads) {
  const bool has_shares = std::ranges::any_of(shares, [](float share) { return share > 0; });
  std::map<std::string, std::vector<DeviceSpec*>, std::greater<>> by_node;  // Those without one come last.
  CpuSet taken;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const bool is_idle = has_shares && (i >= shares.size() || shares[i] == 0);
    if (specs[i].driver != "cpu" || is_idle) continue;
    if (specs[i].option("cpus") != nullptr) {
      KEEL_ASSIGN(const CpuSet named, cpus_open_to(specs[i]));
      taken.add(named);
      continue;
    }
    const std::string* numa = specs[i].option("numa");
    by_node[numa != nullptr ? *numa : ""].push_back(&specs[i]);
  }
  for (const auto& [node, members] : by_node) {
    KEEL_ASSIGN(const CpuSet divided, cpus_open_to(*members.front()));
    for (std::size_t part = 0; part < members.size(); ++part) {
      KEEL_ASSIGN(*members[part],
                  with_part_of_the_cores(*members[part], part, members.size(), threads, taken));
    }
    taken.add(divided);
  }
  return specs;
}

}  // namespace keel::engine
