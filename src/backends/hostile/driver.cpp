#include "backends/hostile/driver.h"

#include <atomic>

#include "backends/hostile/scheduler.h"
#include "backends/hostile/storage.h"
#include "base/errors.h"
#include "os/host.h"

namespace keel::hostile {
namespace {

using backend::Region;

DeviceInfo describe(const Settings& settings) {
  // A pool of its own, as on a card. It borrows the host's memory, so it claims only half.
  const HostMemory memory = host_memory();
  return {"hostile",
          "Test device that does everything the contract allows",
          "hostile",
          memory.total / 2,
          memory.available / 2,
          {{"seed", std::to_string(settings.seed)},
           {"decline", std::to_string(settings.decline)},
           {"delay", std::to_string(settings.delay)}}};
}

struct Program final : backend::Program {
  struct Binding {
    Storage* storage;
    bool written;
  };
  std::size_t workspace_bytes() const override { return margin + inner->workspace_bytes(); }

  std::unique_ptr<backend::Program> inner;
  std::vector<Binding> bindings;
  std::size_t margin = 0;  ///< Workspace that is asked for and only poisoned.
};

class Device final : public backend::Device, private backend::Commands {
 public:
  Device(const Settings& settings, std::unique_ptr<backend::Device> inner,
         std::unique_ptr<backend::Queue> queue)
      : settings_(settings), core_{std::move(inner), std::move(queue)}, scheduler_(settings, *this) {}

  DeviceInfo info() const override { return describe(settings_); }

  Result<Support> query(const Graph& graph) override {
    KEEL_ASSIGN(Support support, core_.device->query(graph));
    for (std::size_t i = 0; i < support.runs.size(); ++i) {
      if (settings_.declines(graph, graph.nodes()[i])) support.runs[i] = false;
    }
    support.workspace_bytes += workspace_margin();
    return support;
  }

  Result<std::size_t> storage_bytes(const StorageRequest& request) override {
    return Storage::bytes_for(core_, settings_, request);
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    if (++allocations_ == settings_.fail_allocation) {
      return error(StatusCode::kOutOfMemory, "out of memory at allocation {}, as fail_allocation asks",
                   settings_.fail_allocation);
    }
    KEEL_ASSIGN(auto storage, Storage::create(core_, settings_, request));
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    auto program = std::make_unique<Program>();
    const auto bind = [&](std::span<const Value> values, std::span<const Region> regions) {
      std::vector<Region> inner;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const Op op = graph[values[i]].op;
        program->bindings.push_back({&Storage::of(regions[i]), op != Op::kInput && op != Op::kWeight});
        inner.push_back(Storage::inner(regions[i]));
      }
      return inner;
    };
    const std::vector<Region> inner_parameters = bind(graph.parameters(), parameters);
    KEEL_ASSIGN(program->inner,
                core_.device->compile(graph, inner_parameters, bind(graph.outputs(), outputs)));
    program->margin = workspace_margin();
    return program;
  }

  Result<std::unique_ptr<backend::Queue>> make_queue() override { return scheduler_.make_queue(); }

 private:
  std::size_t workspace_margin() const { return 64 * (1 + settings_.draw(Choice::kWorkspace, 0, 16)); }

  Status write(Region destination, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(core_.mutex);
    return Storage::of(destination).write(destination.offset, bytes);
  }

  Status read(Region source, std::span<std::byte> bytes) override {
    const std::lock_guard lock(core_.mutex);
    return Storage::of(source).read(source.offset, bytes);
  }

  Status copy(Region source, Region destination, std::size_t size) override {
    const std::lock_guard lock(core_.mutex);
    KEEL_TRY(Storage::of(source).lend(false));
    KEEL_TRY(Storage::of(destination).lend(true));
    return core_.finish(core_.queue->copy(Storage::inner(source), Storage::inner(destination), size));
  }

  Status run(backend::Program& compiled, Region workspace, std::span<const std::int64_t> live) override {
    const auto& program = static_cast<Program&>(compiled);
    const Region scratch = Storage::inner(workspace);
    const std::lock_guard lock(core_.mutex);
    for (const auto& [storage, written] : program.bindings) KEEL_TRY(storage->lend(written));
    KEEL_TRY(core_.poison(scratch, program.workspace_bytes()));
    KEEL_TRY(core_.finish(
        core_.queue->run(*program.inner, {scratch.storage, scratch.offset + program.margin}, live)));
    return core_.poison(scratch, program.workspace_bytes());
  }

  Settings settings_;
  Core core_;
  std::atomic<std::uint64_t> allocations_ = 0;
  Scheduler scheduler_;
};

}  // namespace

Result<std::vector<DeviceInfo>> Driver::list() const { return std::vector{describe({})}; }

Result<std::unique_ptr<backend::Device>> Driver::open(const DeviceSpec& spec) const {
  KEEL_ASSIGN(const Settings settings, Settings::parse(spec));
  KEEL_ASSIGN(auto inner, inner_.open({std::string(inner_.name()), 0, {{"threads", "1"}}}));
  KEEL_ASSIGN(auto queue, inner->make_queue());
  return std::make_unique<Device>(settings, std::move(inner), std::move(queue));
}

}  // namespace keel::hostile
