#include "keel/graph/builder.h"

#include <algorithm>
#include <unordered_set>

#include "base/errors.h"
#include "graph/infer.h"

namespace keel {
namespace {

constexpr std::size_t kMaxNodes = std::size_t{1} << 20;

std::size_t index(Value value) { return static_cast<std::size_t>(value.id); }

}  // namespace

struct GraphBuilder::Draft {
  Graph::Data graph;
  std::unordered_set<std::string> parameter_names;
  /// For each node, how often its root had been updated when the node was made; and so far.
  std::vector<int> version;
  std::vector<int> updates;

  bool has(Value value) const { return value && index(value) < graph.nodes.size(); }

  Status check_inputs(std::initializer_list<Value> inputs) const {
    for (const Value input : inputs) {
      if (!has(input)) return error(kInvalid, "an operand is not a value of this graph");
      const Value root = graph.nodes[index(input)].layout.root;
      if (version[index(input)] != updates[index(root)]) {
        return error(kInvalid, "the state {} has been updated since; use its new version",
                     graph.nodes[index(root)].name);
      }
    }
    return {};
  }

  std::string describe(Op op, std::initializer_list<Value> inputs) const {
    std::string text = std::string(to_string(op)) + "(";
    for (const Value input : inputs) {
      if (text.back() != '(') text += ", ";
      if (!has(input)) {
        text += "?";
        continue;
      }
      const Node& node = graph.nodes[index(input)];
      text += (node.name.empty() ? "" : node.name + ": ") + to_string(node.type);
    }
    return text + ")";
  }

  void record_uses(const Node& node) {
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const Node& input = graph.nodes[index(node.inputs[operand])];
      if (!is_parameter(input.op) && input.op != Op::kScatterRows) continue;
      std::vector<Use>& uses = graph.uses[index(input.layout.root)];
      const Use use{node.op, static_cast<std::int32_t>(operand)};
      if (std::find(uses.begin(), uses.end(), use) == uses.end()) uses.push_back(use);
    }
  }

  Status push(Node node, Value& value) {
    if (graph.nodes.size() == kMaxNodes) {
      return error(StatusCode::kOutOfRange, "a graph can have at most {} nodes", kMaxNodes);
    }
    const Value id{static_cast<std::int32_t>(graph.nodes.size())};
    if (!node.layout.root) node.layout = {id, 0, contiguous_strides(node.type.shape)};
    record_uses(node);
    graph.uses.emplace_back();
    updates.push_back(0);
    if (node.op == Op::kScatterRows) ++updates[index(node.layout.root)];
    version.push_back(updates[index(node.layout.root)]);
    if (is_parameter(node.op)) graph.parameters.push_back(id);
    graph.nodes.push_back(std::move(node));
    value = id;
    return {};
  }
};

GraphBuilder::GraphBuilder() noexcept {
  status_ = guarded([&] {
    draft_ = std::make_unique<Draft>();
    return Status();
  });
}

GraphBuilder::~GraphBuilder() = default;

Extent GraphBuilder::extent(std::int64_t capacity) noexcept {
  if (!status_.ok()) return {};
  status_ = guarded([&]() -> Status {
    if (capacity <= 0) return error(kInvalid, "an extent's capacity must be positive, not {}", capacity);
    draft_->graph.capacities.push_back(capacity);
    return {};
  });
  return status_.ok() ? Extent{static_cast<std::int32_t>(draft_->graph.capacities.size() - 1)} : Extent{};
}

Value GraphBuilder::declare(Op op, std::string_view name, const TensorType& type, Extent extent) noexcept {
  Value value;
  if (!status_.ok()) return value;
  status_ = guarded([&]() -> Status {
    KEEL_TRY(type.validate().within(name));
    if (name.empty() || !draft_->parameter_names.emplace(name).second) {
      return error(kInvalid, "each parameter needs a name of its own, and '{}' is not one", name);
    }
    const std::vector<std::int64_t>& capacities = draft_->graph.capacities;
    const auto id = static_cast<std::size_t>(extent.id);
    if (extent && (id >= capacities.size() || capacities[id] != type.shape[0])) {
      return error(kInvalid, "{}: the first axis of {} is not its extent's capacity", name, to_string(type));
    }
    if (extent && type.shape.rank() == 1 && is_quantized(type.dtype)) {
      return error(kInvalid, "{}: an extent cannot cut the blocks of {}", name, to_string(type));
    }
    return draft_->push({.op = op, .type = type, .extent = extent, .name = std::string(name)}, value);
  });
  return value;
}

Value GraphBuilder::append(Op op, std::initializer_list<Value> inputs, const Attributes& attributes,
                           const TensorType& requested) noexcept {
  Value value;
  if (!status_.ok()) return value;
  status_ = guarded([&] {
    Node node{.op = op, .inputs = inputs, .attributes = attributes, .type = requested};
    Status checked = draft_->check_inputs(inputs);
    if (checked.ok()) checked = infer(draft_->graph.nodes, node);
    return checked.ok() ? draft_->push(std::move(node), value) : checked.within(draft_->describe(op, inputs));
  });
  return value;
}

Value GraphBuilder::name(Value value, std::string_view name) noexcept {
  if (!status_.ok() || !draft_->has(value)) return value;
  status_ = guarded([&] {
    Node& node = draft_->graph.nodes[index(value)];
    if (!is_parameter(node.op)) node.name = name;
    return Status();
  });
  return value;
}

TensorType GraphBuilder::type(Value value) const noexcept {
  return draft_ && draft_->has(value) ? draft_->graph.nodes[index(value)].type : TensorType{};
}

Result<Graph> GraphBuilder::build(std::span<const Value> outputs) noexcept {
  KEEL_TRY(status_);
  Result<Graph> graph = guarded([&]() -> Result<Graph> {
    std::unordered_set<std::int32_t> taken;
    for (Value output : outputs) {
      if (!draft_->has(output)) return error(kInvalid, "an output is not a value of this graph");
      const Node& node = draft_->graph.nodes[index(output)];
      if (is_parameter(node.op) || node.layout.root != output || !taken.insert(output.id).second) {
        output = cast(output, is_quantized(node.type.dtype) ? DType::kF32 : node.type.dtype);
        KEEL_TRY(status_);
      }
      draft_->graph.outputs.push_back(output);
    }
    return Graph(std::make_shared<const Graph::Data>(std::move(draft_->graph)));
  });
  draft_.reset();
  status_ = Status(kInvalid, "this builder has been used already");
  return graph;
}

}  // namespace keel
