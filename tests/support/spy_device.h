#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "backends/cpu/driver.h"
#include "keel/device/backend.h"
#include "support/status_checks.h"

namespace keel::test {

/// Steers and watches a device that computes as `cpu` does. Link keel_backends.
struct Spy {
  DeviceInfo info = {.name = "spy", .memory_total = 1 << 30, .memory_available = 1 << 30};
  std::function<bool(const Graph&, const Node&)> declines = [](const Graph&, const Node&) { return false; };
  /// Called before each run, on the thread that drives the queue.
  std::function<Status()> on_run = [] { return Status(); };

  std::atomic<int> set_up_calls = 0;  ///< Queries, allocations and compilations.
  std::atomic<int> runs = 0;
  std::atomic<std::size_t> bytes_written = 0;
  std::atomic<std::size_t> bytes_read = 0;

  /// The spy must outlive the device.
  Device open();
};

class SpyDevice final : public backend::BlockingDevice {
 public:
  using Region = backend::Region;

  explicit SpyDevice(Spy& spy)
      : spy_(spy), inner_(must(cpu::driver().open({"cpu", 0, {{"threads", "1"}}}))) {}

  DeviceInfo info() const override { return spy_.info; }
  Result<Support> query(const Graph& graph) override {
    ++spy_.set_up_calls;
    Support support = must(inner_->query(graph));
    for (std::size_t i = 0; i < support.runs.size(); ++i)
      support.runs[i] = !spy_.declines(graph, graph.nodes()[i]);
    return support;
  }
  Result<std::size_t> storage_bytes(const StorageRequest& request) override {
    ++spy_.set_up_calls;
    return inner_->storage_bytes(request);
  }
  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    ++spy_.set_up_calls;
    return inner_->allocate(request);
  }
  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    ++spy_.set_up_calls;
    return inner_->compile(graph, parameters, outputs);
  }

  Status write(Region destination, std::span<const std::byte> bytes) override {
    spy_.bytes_written += bytes.size();
    return commands().write(destination, bytes);
  }
  Status read(Region source, std::span<std::byte> bytes) override {
    spy_.bytes_read += bytes.size();
    return commands().read(source, bytes);
  }
  Status copy(Region source, Region destination, std::size_t size) override {
    return commands().copy(source, destination, size);
  }
  Status run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) override {
    ++spy_.runs;
    KEEL_TRY(spy_.on_run());
    return commands().run(program, workspace, live);
  }

 private:
  Commands& commands() { return dynamic_cast<Commands&>(*inner_); }

  Spy& spy_;
  std::unique_ptr<backend::Device> inner_;
};

inline Device Spy::open() {
  struct Driver final : backend::Driver {
    explicit Driver(Spy& watcher) : spy(watcher) {}
    std::string_view name() const override { return spy.info.name; }
    Result<std::vector<DeviceInfo>> list() const override { return std::vector{spy.info}; }
    Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& /*spec*/) const override {
      return std::make_unique<SpyDevice>(spy);
    }
    Spy& spy;
  };
  return must(backend::open(Driver(*this), {}));
}

inline bool all_but_matmul(const Graph& /*graph*/, const Node& node) {
  return is_computation(node.op) && node.op != Op::kMatMul;
}

}  // namespace keel::test
