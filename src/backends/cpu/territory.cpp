#include "backends/cpu/territory.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "os/host.h"

namespace keel::cpu {

Result<Territory> Territory::of(const DeviceSpec& spec) {
  Territory territory;
  const std::string* cpus = spec.option("cpus");
  const std::string* numa = spec.option("numa");
  if (cpus == nullptr && numa == nullptr) return territory;
  CpuSet own = CpuSet::allowed();
  if (cpus != nullptr) {
    const std::optional<CpuSet> named = CpuSet::parse(*cpus);
    if (!named) return error(kInvalid, "cpus must be a list such as 0-3+8, not '{}'", printable(*cpus));
    own.intersect(*named);
  }
  if (numa != nullptr) {
    const std::optional<unsigned> number = parse_number<unsigned>(*numa);
    if (!number) return error(kInvalid, "numa must be the number of a node, not '{}'", printable(*numa));
    KEEL_ASSIGN(territory.node_, NumaNode::find(*number));
    own.intersect(territory.node_->cpus());
  }
  if (own.empty()) {
    return error(StatusCode::kNotFound, "cpus= and numa= leave no processor: this process may use {}",
                 CpuSet::allowed().to_string());
  }
  territory.cpus_ = own;
  return territory;
}

int Territory::default_threads() const {
  return cpus_ ? std::min(static_cast<int>(cpus_->cores().size()), default_thread_count())
               : default_thread_count();
}

void Territory::describe(DeviceInfo& info) const {
  if (cpus_) info.properties.emplace_back("cpus", cpus_->to_string());
  if (node_ && node_->memory_bytes() > 0) info.memory_limit = node_->memory_bytes();
}

Status Territory::within(const std::function<Status()>& body) const {
  const Confinement confinement = visit();
  return node_ ? node_->with_its_memory(body) : body();
}

}  // namespace keel::cpu
