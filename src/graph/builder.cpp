#include "keel/graph/builder.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/errors.h"
#include "graph/op_table.h"

namespace keel {
namespace {

constexpr std::size_t kMaxNodes = std::size_t{1} << 20;

std::size_t index(Value value) { return static_cast<std::size_t>(value.id); }

Status check_operand_count(Op op, std::size_t count) {
  if (static_cast<std::size_t>(op) >= all_ops().size())
    return error(StatusCode::kUnsupported, "unknown op {}", static_cast<int>(op));
  const OpDef& def = op_def(op);
  const std::size_t required = def.operands.size() - def.count(OperandDef::Kind::kOptional);
  if (count >= required && count <= def.operands.size()) return {};
  return error(kInvalid, "{} takes {} operands, not {}", def.name, required, count);
}

/// Returns the attributes that the op reads, with defaults for the others.
Result<Attributes> checked_attributes(const OpDef& def, const Attributes& given) {
  Attributes kept;
  for (const AttributeDef& attribute : def.attributes) {
    const AttributeValue value = attribute.get(given);
    if (const auto* number = std::get_if<float>(&value); number != nullptr && !std::isfinite(*number))
      return error(kInvalid, "the constant '{}' is not finite", attribute.name);
    if (!attribute.choices.empty() && std::get<std::int64_t>(value) >= std::ssize(attribute.choices))
      return error(kInvalid, "the option '{}' has an unknown value", attribute.name);
    attribute.set(kept, value);
  }
  return kept;
}

}  // namespace

struct GraphBuilder::Draft {
  Graph::Data graph;
  std::unordered_set<std::string> parameter_names;
  std::vector<int> updates;   ///< For each state, how often it has been updated so far.
  std::vector<int> version;   ///< For each node, how often its root had been updated when the node was made.
  std::vector<Node> pending;  ///< The results of the op that is being added.

  bool has(Value value) const { return value && index(value) < graph.nodes.size(); }

  Status check_inputs(std::span<const Value> inputs) const {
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

  std::string describe(Op op, std::span<const Value> inputs) const {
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

  /// Whether the node is a state or a later version of one, and not a view.
  bool is_whole_state(const Node& node) const {
    return !is_view(node.op) && graph.nodes[index(node.layout.root)].op == Op::kState;
  }

  Status check_updated_state(const OpDef& def, const OpArguments& in, std::size_t state) const {
    if (!is_whole_state(in[state])) return error(kInvalid, "only a whole state can be updated");
    for (std::size_t other = 0; other < in.size(); ++other) {
      if (other != state && in[other].layout.root == in[state].layout.root)
        return error(kInvalid, "the {} must not be a view of the state", def.operands[other].name);
    }
    return {};
  }

  /// Checks an op, and leaves its results in `pending`.
  Status infer(const OpDef& def, OpArguments in) {
    KEEL_TRY(check_inputs(in.operands));
    KEEL_ASSIGN(in.attributes, checked_attributes(def, in.attributes));
    const auto like = [](const Node& x) {
      return Node{.type = x.type, .extent = x.extent, .layout = x.layout};
    };
    const Node first =
        is_view(def.op) ? like(in[0]) : Node{.type = {DType::kF32, in[0].type.shape}, .extent = in[0].extent};
    pending.assign(static_cast<std::size_t>(def.new_values), first);
    for (std::size_t operand = 0; operand < in.size(); ++operand) {
      if (def.operands[operand].kind != OperandDef::Kind::kState) continue;
      KEEL_TRY(check_updated_state(def, in, operand));
      pending.push_back(like(in[operand]));
    }
    pending[0].op = def.op;
    pending[0].inputs.assign(in.operands.begin(), in.operands.end());
    pending[0].attributes = in.attributes;
    for (std::size_t i = 1; i < pending.size(); ++i) {
      pending[i].op = Op::kResult;
      pending[i].inputs = {next_value()};
      pending[i].attributes.index = static_cast<std::int32_t>(i);
    }
    KEEL_TRY(def.shape_rule(in, pending));
    for (const Node& result : pending) KEEL_TRY(result.type.validate());
    return {};
  }

  /// Adds a view or a computation, and returns its first result.
  Result<Value> append(Op op, std::span<const Value> operands, const Attributes& attributes,
                       const TensorType& requested) {
    const Status checked = infer(op_def(op), {graph.nodes, operands, attributes, requested});
    if (!checked.ok()) return checked.within(describe(op, operands));
    const Value first = next_value();
    for (Node& result : pending) KEEL_TRY(push(std::move(result)));
    return first;
  }

  Result<Value> find_result(Value op, std::int32_t position) const {
    if (has(op) && position > 0 && position < std::ssize(graph.nodes) - op.id) {
      const Node& node = graph.nodes[index(op) + static_cast<std::size_t>(position)];
      if (node.op == Op::kResult && node.inputs[0] == op) return Value{op.id + position};
    }
    return error(kInvalid, "%{} has no result with the index {}", op.id, position);
  }

  Value next_value() const { return {static_cast<std::int32_t>(graph.nodes.size())}; }

  void record_uses(const Node& node) {
    for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
      const Node& input = graph.nodes[index(node.inputs[operand])];
      if (!is_parameter(input.op) && !is_whole_state(input)) continue;
      std::vector<Use>& uses = graph.uses[index(input.layout.root)];
      const Use use{node.op, static_cast<std::int32_t>(operand)};
      if (std::find(uses.begin(), uses.end(), use) == uses.end()) uses.push_back(use);
    }
  }

  Status push(Node node) {
    if (graph.nodes.size() == kMaxNodes) {
      return error(StatusCode::kOutOfRange, "a graph can have at most {} nodes", kMaxNodes);
    }
    const Value id = next_value();
    if (!node.layout.root) node.layout = {id, 0, contiguous_strides(node.type.shape)};
    record_uses(node);
    graph.uses.emplace_back();
    updates.push_back(0);
    if (is_computation(node.op) && node.layout.root != id) ++updates[index(node.layout.root)];
    version.push_back(updates[index(node.layout.root)]);
    if (is_parameter(node.op)) graph.parameters.push_back(id);
    graph.values.push_back(id);
    graph.nodes.push_back(std::move(node));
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
    KEEL_TRY(draft_->push({.op = op, .type = type, .extent = extent, .name = std::string(name)}));
    value = draft_->graph.values.back();
    return {};
  });
  return value;
}

Value GraphBuilder::append(Op op, std::initializer_list<Value> operands, const Attributes& attributes,
                           const TensorType& requested) noexcept {
  return replay({.op = op, .attributes = attributes, .type = requested},
                std::span(operands.begin(), operands.size()));
}

Value GraphBuilder::replay(const Node& node, std::span<const Value> operands) noexcept {
  Value value;
  if (!status_.ok()) return value;
  status_ = guarded([&]() -> Status {
    KEEL_TRY(check_operand_count(node.op, operands.size()));
    if (is_parameter(node.op)) return {};
    KEEL_ASSIGN(value, node.op == Op::kResult
                           ? draft_->find_result(operands[0], node.attributes.index)
                           : draft_->append(node.op, operands, node.attributes, node.type));
    return {};
  });
  if (!is_parameter(node.op)) return name(value, node.name);
  return declare(node.op, node.name, node.type, node.op == Op::kInput ? node.extent : Extent{});
}

Value GraphBuilder::slice(Value x, int axis, std::int64_t begin, std::int64_t size) noexcept {
  TensorType requested = type(x);
  if (axis >= 0 && axis < requested.shape.rank()) requested.shape[axis] = size;
  return append(Op::kSlice, {x}, {.axis = axis, .begin = begin}, requested);
}

Value GraphBuilder::permute(Value x, std::span<const int> order) noexcept {
  Attributes attributes;
  attributes.order.fill(-1);  // The shape rule refuses this, so an order of the wrong length fails.
  if (order.size() == static_cast<std::size_t>(type(x).shape.rank())) {
    std::copy(order.begin(), order.end(), attributes.order.begin());
  }
  return append(Op::kPermute, {x}, attributes);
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
