#include "os/numa.h"

#ifdef KEEL_HAVE_HWLOC
#include <hwloc.h>
#endif

#include "base/errors.h"
#include "base/strings.h"
#include "os/shared_library.h"

namespace keel {

#ifdef KEEL_HAVE_HWLOC
namespace {

class HwlocNode final : public NumaNode {
 public:
  ~HwlocNode() override {
    if (topology_ != nullptr) destroy_(topology_);
  }

  Status open(unsigned number) {
    KEEL_TRY(load_library());
    if (init_(&topology_) != 0 || load_(topology_) != 0)
      return {StatusCode::kIoError, "hwloc cannot read this machine's layout"};
    std::vector<std::string> numbers;
    while ((node_ = object_(topology_, HWLOC_TYPE_DEPTH_NUMANODE, numbers.size())) != nullptr) {
      if (node_->os_index == number) return {};
      numbers.push_back(std::to_string(node_->os_index));
    }
    return error(StatusCode::kNotFound, "there is no NUMA node {}. This process may use: {}.", number,
                 join(numbers, ", "));
  }

  CpuSet cpus() const override {
    CpuSet set;
    for (int cpu = next_(node_->cpuset, -1); cpu >= 0 && cpu < CpuSet::kMostCpus;
         cpu = next_(node_->cpuset, cpu))
      set.add(cpu);
    return set;
  }

  std::uint64_t memory_bytes() const override { return node_->attr->numanode.local_memory; }

  Status with_its_memory(const std::function<Status()>& body) const override {
    constexpr int kFlags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
    const std::unique_ptr<hwloc_bitmap_s, decltype(free_set_)> nodes(new_set_(), free_set_);
    hwloc_membind_policy_t policy{};
    const bool bound = nodes && get_policy_(topology_, nodes.get(), &policy, kFlags) == 0 &&
                       set_policy_(topology_, node_->nodeset, HWLOC_MEMBIND_BIND, kFlags) == 0;
    Status outcome = guarded(body);
    if (policy == HWLOC_MEMBIND_FIRSTTOUCH) policy = HWLOC_MEMBIND_DEFAULT;  // As hwloc reports the latter.
    if (bound) set_policy_(topology_, nodes.get(), policy, kFlags);
    return outcome;
  }

 private:
  Status load_library() {
    const Result<SharedLibrary> library =
        SharedLibrary::open_for({"libhwloc.so.15"}, "numa= needs hwloc", "libhwloc15");
    KEEL_TRY(library.status());
    KEEL_TRY(library->bind("hwloc_topology_init", init_));
    KEEL_TRY(library->bind("hwloc_topology_load", load_));
    KEEL_TRY(library->bind("hwloc_topology_destroy", destroy_));
    KEEL_TRY(library->bind("hwloc_get_obj_by_depth", object_));
    KEEL_TRY(library->bind("hwloc_bitmap_next", next_));
    KEEL_TRY(library->bind("hwloc_bitmap_alloc", new_set_));
    KEEL_TRY(library->bind("hwloc_bitmap_free", free_set_));
    KEEL_TRY(library->bind("hwloc_get_membind", get_policy_));
    return library->bind("hwloc_set_membind", set_policy_);
  }

  decltype(&hwloc_topology_init) init_ = nullptr;
  decltype(&hwloc_topology_load) load_ = nullptr;
  decltype(&hwloc_topology_destroy) destroy_ = nullptr;
  decltype(&hwloc_get_obj_by_depth) object_ = nullptr;
  decltype(&hwloc_bitmap_next) next_ = nullptr;
  decltype(&hwloc_bitmap_alloc) new_set_ = nullptr;
  decltype(&hwloc_bitmap_free) free_set_ = nullptr;
  decltype(&hwloc_get_membind) get_policy_ = nullptr;
  decltype(&hwloc_set_membind) set_policy_ = nullptr;
  hwloc_topology_t topology_ = nullptr;
  hwloc_obj_t node_ = nullptr;
};

}  // namespace

Result<std::unique_ptr<NumaNode>> NumaNode::find(unsigned number) {
  auto node = std::make_unique<HwlocNode>();
  KEEL_TRY(node->open(number));
  return node;
}
#else
Result<std::unique_ptr<NumaNode>> NumaNode::find(unsigned /*number*/) {
  return Status(StatusCode::kUnsupported, "this Keel was built without hwloc, which numa= needs");
}
#endif

}  // namespace keel
