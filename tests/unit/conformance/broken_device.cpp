#include "broken_device.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <thread>

#include "backends/cpu/driver.h"
#include "keel/device/host_storage.h"

namespace keel::test {
namespace {

using backend::Region;
using Job = std::function<Status()>;

void flip(std::span<std::byte> bytes) {
  for (std::byte& byte : bytes) byte = ~byte;
}

/// What a device's parts share.
struct Shared {
  Fault fault;
  std::unique_ptr<backend::Device> cpu;
  std::recursive_mutex mutex;
  Job unfinished;  ///< A write that was reported as finished.
  std::vector<HostBuffer> leaked;

  Status perform(const Job& job) {
    const std::lock_guard lock(mutex);
    if (unfinished) KEEL_TRY(std::exchange(unfinished, nullptr)());
    return job();
  }
};

struct Storage final : backend::HostStorage {
  Storage(Shared& device, const HostBuffer& memory, bool is_weight)
      : HostStorage(memory), shared(device), flipped(is_weight) {}
  ~Storage() override {
    static_cast<void>(shared.perform([] { return Status(); }));
  }

  Status write(std::size_t offset, std::span<const std::byte> bytes) override {
    std::copy(bytes.begin(), bytes.end(), data() + offset);
    if (flipped) flip({data() + offset, bytes.size()});
    // As a loop over whole vectors would.
    if (shared.fault == Fault::kReadsPastSource && bytes.size() % 16 != 0)
      overread = *static_cast<const volatile std::byte*>(bytes.data() + bytes.size());
    return {};
  }
  Status read(std::size_t offset, std::span<std::byte> bytes) const override {
    std::copy_n(data() + offset, bytes.size(), bytes.data());
    if (flipped) flip(bytes);
    return {};
  }

  Shared& shared;
  bool flipped;
  std::byte overread{};
};

struct Program final : backend::Program {
  std::size_t workspace_bytes() const override { return inner->workspace_bytes(); }

  std::unique_ptr<backend::Program> inner;
  std::vector<std::span<std::byte>> flipped;  ///< Restored for the time of a run.
  float* spoiled = nullptr;
};

class Queue final : public backend::Queue {
 public:
  explicit Queue(Shared& shared) : shared_(shared), cpu_(dynamic_cast<backend::Commands&>(*shared.cpu)) {}

  Status write(Region to, std::span<const std::byte> bytes) override {
    const Job job = [&cpu = cpu_, to, bytes] { return cpu.write(to, bytes); };
    if (shared_.fault != Fault::kCopyDoesNotWait) return transfer(job);
    return defer([this, job] {
      shared_.unfinished = job;
      return Status();
    });
  }
  Status read(Region from, std::span<std::byte> bytes) override {
    return transfer([=, this] { return cpu_.read(from, bytes); });
  }
  Status copy(Region from, Region to, std::size_t size) override {
    return transfer([=, this] { return cpu_.copy(from, to, size); });
  }
  Status run(backend::Program& compiled, Region workspace, std::span<const std::int64_t> live) override {
    return defer([=, this, &program = static_cast<Program&>(compiled)] {
      if (shared_.fault == Fault::kHangs) std::this_thread::sleep_for(std::chrono::hours(1));
      std::for_each(program.flipped.begin(), program.flipped.end(), flip);
      Status outcome = cpu_.run(*program.inner, workspace, live);
      std::for_each(program.flipped.begin(), program.flipped.end(), flip);
      if (program.spoiled != nullptr) program.spoiled[1] += 1;
      return outcome;
    });
  }

  bool oldest_finished() override { return false; }
  Status finish_oldest() override {
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    return shared_.perform(job);
  }

 private:
  Status defer(Job job) {
    jobs_.push_back(std::move(job));
    return {};
  }
  Status transfer(const Job& job) {
    if (shared_.fault != Fault::kCopyOvertakesRun) return defer(job);
    return defer([outcome = shared_.perform(job)] { return outcome; });
  }

  Shared& shared_;
  backend::Commands& cpu_;
  std::deque<Job> jobs_;
};

class BrokenDevice final : public backend::Device {
 public:
  BrokenDevice(Fault fault, std::unique_ptr<backend::Device> cpu) : shared_{fault, std::move(cpu)} {}

  DeviceInfo info() const override { return backend::HostDevice::describe("broken", ""); }

  Result<Support> query(const Graph& graph) override {
    KEEL_ASSIGN(Support support, shared_.cpu->query(graph));
    support.workspace_bytes += std::size_t{64} << 20;  // The cpu counts on layouts that it does not get.
    for (std::size_t i = 0; has(Fault::kOnlyF32MatMul) && i < support.runs.size(); ++i) {
      const Node& node = graph.nodes()[i];
      support.runs[i] = !is_computation(node.op) ||
                        (node.op == Op::kMatMul && graph[node.inputs[1]].type.dtype == DType::kF32);
    }
    return support;
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    const Result<HostBuffer> memory = HostBuffer::allocate(request.type.bytes());
    if (!memory.ok() && has(Fault::kAbortsWithoutMemory)) std::abort();
    KEEL_TRY(memory.status());
    auto storage = std::make_unique<Storage>(shared_, *memory, request.role == Op::kWeight);
    const HostBuffer& contents = request.contents;
    std::copy_n(contents.data(), contents.size(), storage->data());
    contents.evict();
    if (!storage->flipped) return storage;

    const bool mapped = contents.size() > 0 && !contents.writable();
    const std::span bytes(storage->data(), memory->size());
    if (!mapped || !has(Fault::kMappedSkipsTransform)) flip(bytes);
    if (mapped && has(Fault::kTransformsTwice)) flip(bytes);
    if (has(Fault::kTransformLeaks)) shared_.leaked.push_back(*memory);
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    if (has(Fault::kRefusesClaimedOp)) return Status(StatusCode::kUnsupported, "on second thoughts");
    auto program = std::make_unique<Program>();
    KEEL_ASSIGN(program->inner, shared_.cpu->compile(graph, parameters, outputs));
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto& storage = static_cast<const Storage&>(*parameters[i].storage);
      // The note that a weight is transformed hangs on the tensor as it was allocated.
      const bool forgotten = has(Fault::kViewLosesState) && parameters[i].offset != 0;
      if (storage.flipped && !forgotten)
        program->flipped.emplace_back(storage.data() + parameters[i].offset,
                                      graph[graph.parameters()[i]].type.bytes());
    }
    const auto count = [&](auto predicate) {
      return std::count_if(graph.nodes().begin(), graph.nodes().end(), predicate);
    };
    const auto holds = [&](Op op) { return count([=](const Node& node) { return node.op == op; }) > 0; };
    const bool fused = count([](const Node& node) { return is_computation(node.op); }) > 1;
    if ((has(Fault::kWrongRope) && holds(Op::kRope)) ||
        (has(Fault::kWrongFusedGate) && holds(Op::kGated) && fused))
      program->spoiled = reinterpret_cast<float*>(host_storage(outputs[0]).data() + outputs[0].offset);
    for (std::size_t i = 0; has(Fault::kWrongRecurrentState) && i < parameters.size(); ++i) {
      if (graph[graph.parameters()[i]].op == Op::kState && holds(Op::kGatedDeltaRule))
        program->spoiled = reinterpret_cast<float*>(host_storage(parameters[i]).data());
    }
    return program;
  }

  Result<std::unique_ptr<backend::Queue>> make_queue() override { return std::make_unique<Queue>(shared_); }

 private:
  bool has(Fault fault) const { return shared_.fault == fault; }

  Shared shared_;
};

class Driver final : public backend::Driver {
 public:
  explicit Driver(Fault fault) : fault_(fault) {}
  std::string_view name() const override { return "broken"; }
  Result<std::vector<DeviceInfo>> list() const override { return std::vector<DeviceInfo>(); }
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& /*spec*/) const override {
    KEEL_ASSIGN(auto inner, cpu::driver().open({"cpu", 0, {{"threads", "1"}}}));
    return std::make_unique<BrokenDevice>(fault_, std::move(inner));
  }

 private:
  Fault fault_;
};

}  // namespace

Result<keel::Device> open_broken(Fault fault) { return backend::open(Driver(fault), {}); }

}  // namespace keel::test
