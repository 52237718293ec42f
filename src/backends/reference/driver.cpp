#include "backends/reference/driver.h"

#include "backends/reference/ops.h"
#include "base/no_destructor.h"
#include "keel/device/host_storage.h"
#include "plan/liveness.h"

namespace keel::reference {
namespace {

using backend::Region;

std::size_t index(Value value) { return static_cast<std::size_t>(value.id); }

/// One workspace offset per node; those of parameters, views and outputs take no room.
Result<plan::ScratchLayout> lay_out_workspace(const Graph& graph) {
  const std::span<const Node> nodes = graph.nodes();
  std::vector<plan::Lifetime> lifetimes;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const bool owns_memory = is_computation(nodes[i].op) && index(nodes[i].layout.root) == i;
    const std::size_t written_at = index(graph.results({static_cast<std::int32_t>(i)}).front());
    lifetimes.push_back({owns_memory ? nodes[i].type.bytes() : 0, written_at, i});
    for (const Value input : nodes[i].inputs) lifetimes[index(graph[input].layout.root)].last = i;
  }
  for (const Value output : graph.outputs()) lifetimes[index(output)].bytes = 0;
  return plan::share_scratch(lifetimes);
}

/// Interprets the graph node by node.
class Program final : public backend::Program {
 public:
  Program(Graph graph, plan::ScratchLayout scratch, std::span<const Region> parameters,
          std::span<const Region> outputs)
      : graph_(std::move(graph)), scratch_(std::move(scratch)), bound_(graph_.nodes().size()) {
    for (std::size_t i = 0; i < parameters.size(); ++i) bound_[index(graph_.parameters()[i])] = parameters[i];
    for (std::size_t i = 0; i < outputs.size(); ++i) bound_[index(graph_.outputs()[i])] = outputs[i];
  }

  std::size_t workspace_bytes() const override { return scratch_.bytes; }

  Status run(Region workspace, std::span<const std::int64_t> live) const {
    const auto view = [&](const Node& node) {
      const std::size_t root = index(node.layout.root);
      Region region = bound_[root];
      if (region.storage == nullptr) region = {workspace.storage, workspace.offset + scratch_.offsets[root]};
      Shape shape = node.type.shape;
      if (node.extent) shape[0] = live[static_cast<std::size_t>(node.extent.id)];
      return View{host_storage(region).data() + region.offset, node.type.dtype, shape, node.layout};
    };
    std::vector<View> inputs;
    std::vector<View> results;
    for (Value value{0}; value.id < std::ssize(graph_.nodes()); ++value.id) {
      const Node& node = graph_[value];
      if (!is_computation(node.op) || node.op == Op::kResult) continue;
      inputs.clear();
      results.clear();
      for (const Value result : graph_.results(value)) {
        const Region target = bound_[index(graph_[result].layout.root)];
        if (target.storage != nullptr) KEEL_TRY(host_storage(target).make_writable());
      }
      // `make_writable` may move a storage, so addresses are taken only now.
      for (const Value input : node.inputs) inputs.push_back(view(graph_[input]));
      for (const Value result : graph_.results(value)) results.push_back(view(graph_[result]));
      KEEL_TRY(evaluate(node, inputs, results));
    }
    return {};
  }

 private:
  Graph graph_;
  plan::ScratchLayout scratch_;
  std::vector<Region> bound_;  ///< By node; null for those in the workspace.
};

DeviceInfo reference_info() {
  return backend::HostDevice::describe("reference",
                                       "Slow double-precision oracle, for checking other devices");
}

class Device final : public backend::HostDevice {
 public:
  DeviceInfo info() const override { return reference_info(); }

  Result<Support> query(const Graph& graph) override {
    KEEL_ASSIGN(const plan::ScratchLayout scratch, lay_out_workspace(graph));
    return Support{std::vector<bool>(graph.nodes().size(), true), scratch.bytes};
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    KEEL_ASSIGN(auto storage, backend::HostStorage::create(request));
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    KEEL_ASSIGN(plan::ScratchLayout scratch, lay_out_workspace(graph));
    return std::make_unique<Program>(graph, std::move(scratch), parameters, outputs);
  }

  Status run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) override {
    return static_cast<Program&>(program).run(workspace, live);
  }
};

class Driver final : public backend::Driver {
 public:
  std::string_view name() const override { return "reference"; }
  Result<std::vector<DeviceInfo>> list() const override { return std::vector{reference_info()}; }
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override {
    KEEL_TRY(backend::check_sole_device(spec, {}));
    return std::make_unique<Device>();
  }
};

}  // namespace

const backend::Driver& driver() {
  static const NoDestructor<const Driver> instance;
  return *instance;
}

}  // namespace keel::reference
