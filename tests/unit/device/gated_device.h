#pragma once

#include <deque>
#include <functional>
#include <semaphore>

#include "keel/device/host_storage.h"
#include "support/status_checks.h"

namespace keel::test {

/// A backend whose every program waits at a gate and then adds 1 to the first byte of its output.
/// Its queues either block, or defer all their work until they are asked to finish it.
class GatedDriver final : public backend::Driver {
 public:
  struct Controls {
    std::counting_semaphore<> gate{0};
    std::function<Status()> on_run = [] { return Status(); };
    bool deferring = false;
    std::uint64_t pool_bytes = 1 << 30;
  };

  explicit GatedDriver(Controls& controls) : controls_(controls) {}
  std::string_view name() const override { return "gated"; }
  Result<std::vector<DeviceInfo>> list() const override { return std::vector{Device(controls_).info()}; }
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override {
    KEEL_TRY(backend::check_options(spec, {}));
    if (controls_.deferring) return std::make_unique<DeferringDevice>(controls_);
    return std::make_unique<Device>(controls_);
  }

 private:
  using Region = backend::Region;
  using Live = std::span<const std::int64_t>;

  struct Program final : backend::Program {
    explicit Program(Region region) : output(region) {}
    std::size_t workspace_bytes() const override { return 128; }
    Region output;
  };

  struct Device final : backend::HostDevice {
    explicit Device(Controls& shared) : controls(shared) {}
    DeviceInfo info() const override {
      return {"gated", "", "gated pool", controls.pool_bytes, controls.pool_bytes};
    }
    Result<Support> query(const Graph& graph) override {
      Support support;
      for (const Node& node : graph.nodes()) support.runs.push_back(node.op != Op::kMul);
      return support;
    }
    Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
      return must(backend::HostStorage::create(request));
    }
    Result<std::unique_ptr<backend::Program>> compile(const Graph& /*graph*/,
                                                      std::span<const Region> /*parameters*/,
                                                      std::span<const Region> outputs) override {
      return std::make_unique<Program>(outputs[0]);
    }
    Status run(backend::Program& program, Region /*workspace*/, Live /*live*/) override {
      controls.gate.acquire();
      const Region output = static_cast<Program&>(program).output;
      ++*reinterpret_cast<std::uint8_t*>(host_storage(output).data() + output.offset);
      return controls.on_run();
    }
    Controls& controls;
  };

  struct DeferringQueue final : backend::Queue {
    explicit DeferringQueue(Commands& target) : device(target) {}
    Status defer(std::function<Status()> command) {
      commands.push_back(std::move(command));
      return {};
    }
    Status write(Region to, std::span<const std::byte> bytes) override {
      return defer([=, this] { return device.write(to, bytes); });
    }
    Status read(Region from, std::span<std::byte> bytes) override {
      return defer([=, this] { return device.read(from, bytes); });
    }
    Status copy(Region from, Region to, std::size_t size) override {
      return defer([=, this] { return device.copy(from, to, size); });
    }
    Status run(backend::Program& program, Region workspace, Live live) override {
      return defer([=, this, &program] { return device.run(program, workspace, live); });
    }
    bool oldest_finished() override { return false; }
    Status finish_oldest() override {
      const std::function<Status()> command = std::move(commands.front());
      commands.pop_front();
      return command();
    }
    Commands& device;
    std::deque<std::function<Status()>> commands;
  };

  struct DeferringDevice final : backend::Device {
    explicit DeferringDevice(Controls& controls) : inner(controls) {}
    DeviceInfo info() const override { return inner.info(); }
    Result<Support> query(const Graph& graph) override { return inner.query(graph); }
    Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
      return inner.allocate(request);
    }
    Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                      std::span<const Region> outputs) override {
      return inner.compile(graph, parameters, outputs);
    }
    Result<std::unique_ptr<backend::Queue>> make_queue() override {
      return std::make_unique<DeferringQueue>(inner);
    }
    GatedDriver::Device inner;
  };

  Controls& controls_;
};

}  // namespace keel::test
