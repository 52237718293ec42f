#include "backends/cpu/driver.h"

#include <array>

#include "backends/cpu/compiler.h"
#include "backends/cpu/cpu_affinity.h"
#include "base/errors.h"
#include "base/no_destructor.h"
#include "base/strings.h"
#include "os/host.h"
#include "plan/plan.h"

namespace keel::cpu {
namespace {

using backend::Region;

class Device final : public backend::HostDevice {
 public:
  Device(DeviceInfo info, const kernels::KernelTable& table, CpuAffinity affinity,
         std::unique_ptr<ThreadPool> pool)
      : info_(std::move(info)),
        affinity_(std::move(affinity)),
        pool_(std::move(pool)),
        machine_{table, pool_->size()} {}

  DeviceInfo info() const override { return info_; }

  Result<Support> query(const Graph& graph) override {
    std::vector<Binding> parameters;
    for (const Value parameter : graph.parameters()) {
      const StorageRequest request = plan::storage_request(graph, parameter);
      parameters.push_back({.arrangement = choose_arrangement(request), .stored_type = request.type});
    }
    const std::vector<Binding> outputs(graph.outputs().size());
    KEEL_ASSIGN(const auto program, Compiler(graph, machine_, parameters, outputs).compile());
    return Support{std::vector<bool>(graph.nodes().size(), true), program->workspace_bytes()};
  }

  Result<std::size_t> storage_bytes(const StorageRequest& request) override {
    return cpu::storage_bytes(request, machine_.kernels.lanes);
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    // A weight that is read on demand is not laid out in the first pass, which would delay the first token.
    // The next passes each lay out a share of the weights.
    constexpr unsigned kLayoutPasses = 8;
    const auto delay = static_cast<int>(request.on_demand ? 1 + weights_on_demand_++ % kLayoutPasses : 0);
    std::unique_ptr<backend::Storage> storage;
    KEEL_TRY(affinity_.within([&]() -> Status {
      KEEL_ASSIGN(storage, make_storage(request, machine_.kernels.lanes, *pool_, delay));
      return {};
    }));
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    KEEL_ASSIGN(auto program, Compiler(graph, machine_, bindings(parameters), bindings(outputs)).compile());
    return program;
  }

  Status run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) override {
    const ScopedAffinity pinned = affinity_.pin_thread();
    return static_cast<Program&>(program).run(*pool_, host_storage(workspace).data() + workspace.offset,
                                              live);
  }

 private:
  static std::vector<Binding> bindings(std::span<const Region> regions) {
    std::vector<Binding> all;
    for (const Region region : regions) {
      Binding& binding = all.emplace_back(Binding{&host_storage(region), region.offset});
      if (const auto* arranged = dynamic_cast<const ArrangedStorage*>(region.storage)) {
        binding.arrangement = arranged->arrangement();
        binding.stored_type = arranged->type();
      }
    }
    return all;
  }

  DeviceInfo info_;
  CpuAffinity affinity_;
  std::unique_ptr<ThreadPool> pool_;
  Machine machine_;
  std::atomic<unsigned> weights_on_demand_ = 0;
};

int default_threads(const CpuAffinity& affinity) {
  return std::min(affinity.default_threads(), ThreadPool::kMaxThreads);
}

Result<int> choose_threads(const std::string* text, const CpuAffinity& affinity) {
  if (text == nullptr) return default_threads(affinity);
  const int threads = parse_number<int>(*text).value_or(0);
  if (threads >= 1 && threads <= ThreadPool::kMaxThreads) return threads;
  return error(StatusCode::kInvalidArgument, "threads must be from 1 to {}, not '{}'",
               ThreadPool::kMaxThreads, printable(*text));
}

}  // namespace

std::string Driver::available_names() const {
  std::vector<std::string_view> names;
  for (const kernels::Isa& isa : instruction_sets_) {
    if (isa.available) names.push_back(isa.name);
  }
  return join(names, ",");
}

Result<const kernels::Isa*> Driver::choose_isa(const std::string* name) const {
  const kernels::Isa* chosen = nullptr;
  for (const kernels::Isa& isa : instruction_sets_) {
    if (name != nullptr ? isa.name == ascii_lower(*name) : isa.available) chosen = &isa;
  }
  if (chosen == nullptr) {
    return error(StatusCode::kInvalidArgument, "unknown isa '{}'. This processor has: {}.",
                 name != nullptr ? printable(*name) : "", available_names());
  }
  if (chosen->available) return chosen;
  return error(StatusCode::kUnsupported, "this processor lacks {}. It has: {}.", chosen->name,
               available_names());
}

DeviceInfo Driver::describe(const kernels::Isa& isa, int threads) const {
  DeviceInfo info = backend::HostDevice::describe("cpu", cpu_name());
  info.properties = {{"threads", std::to_string(threads)},
                     {"isa", std::string(isa.name)},
                     {"isas", available_names()},
                     {"batch_invariant", "yes"}};
  info.automatic = true;
  info.shares_host_memory = true;
  info.reads_on_demand = true;
  return info;
}

Result<std::vector<DeviceInfo>> Driver::list() const {
  KEEL_ASSIGN(const kernels::Isa* isa, choose_isa(nullptr));
  return std::vector{describe(*isa, default_threads({}))};
}

Result<std::unique_ptr<backend::Device>> Driver::open(const DeviceSpec& spec) const {
  KEEL_TRY(
      backend::check_sole_device(spec, std::array<std::string_view, 4>{"threads", "isa", "cpus", "numa"}));
  KEEL_ASSIGN(const kernels::Isa* isa, choose_isa(spec.option("isa")));
  KEEL_ASSIGN(CpuAffinity affinity, CpuAffinity::of(spec));
  KEEL_ASSIGN(const int threads, choose_threads(spec.option("threads"), affinity));
  std::unique_ptr<ThreadPool> pool;
  KEEL_TRY(affinity.within([&]() -> Status {
    KEEL_ASSIGN(pool, ThreadPool::create(threads));
    return {};
  }));
  DeviceInfo info = describe(*isa, threads);
  affinity.describe(info);
  return std::make_unique<Device>(std::move(info), isa->kernels(), std::move(affinity), std::move(pool));
}

const backend::Driver& driver() {
  static const NoDestructor<const Driver> instance(kernels::instruction_sets());
  return *instance;
}

}  // namespace keel::cpu
