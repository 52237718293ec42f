#include "backends/cpu/cpu_affinity.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "os/host.h"

namespace keel::cpu {

Result<CpuAffinity> CpuAffinity::of(const DeviceSpec& spec) {
  CpuAffinity affinity;
  const std::string* cpus = spec.option("cpus");
  const std::string* numa = spec.option("numa");
  if (cpus == nullptr && numa == nullptr) return affinity;
  CpuSet own = CpuSet::allowed();
  if (cpus != nullptr) {
    const std::optional<CpuSet> named = CpuSet::parse(*cpus);
    if (!named) return error(kInvalid, "cpus must be a list such as 0-3+8, not '{}'", printable(*cpus));
    own.intersect(*named);
  }
  if (numa != nullptr) {
    const std::optional<unsigned> number = parse_number<unsigned>(*numa);
    if (!number) return error(kInvalid, "numa must be the number of a node, not '{}'", printable(*numa));
    KEEL_ASSIGN(affinity.node_, NumaNode::find(*number));
    own.intersect(affinity.node_->cpus());
  }
  if (own.empty()) {
    return error(StatusCode::kNotFound, "cpus= and numa= leave no processor: this process may use {}",
                 CpuSet::allowed().to_string());
  }
  affinity.cpus_ = own;
  return affinity;
}

int CpuAffinity::default_threads() const {
  return cpus_ ? std::min(static_cast<int>(cpus_->cores().size()), default_thread_count())
               : default_thread_count();
}

void CpuAffinity::describe(DeviceInfo& info) const {
  if (cpus_) info.properties.emplace_back("cpus", cpus_->to_string());
  if (node_ && node_->memory_bytes() > 0) info.memory_limit = node_->memory_bytes();
}

Status CpuAffinity::within(const std::function<Status()>& body) const {
  const ScopedAffinity pinned = pin_thread();
  return node_ ? node_->with_its_memory(body) : body();
}

}  // namespace keel::cpu
