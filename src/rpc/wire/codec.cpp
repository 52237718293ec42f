#include "rpc/wire/codec.h"

#include <algorithm>

#include "base/errors.h"
#include "graph/op_table.h"
#include "keel/graph/builder.h"
#include "rpc/wire/attribute_codec.h"
#include "rpc/wire/limits.h"
#include "rpc/wire/message.h"

namespace keel::wire {
namespace {

void pack_type(const TensorType& type, rpc::Type& out) {
  out.set_dtype(static_cast<std::uint32_t>(type.dtype));
  out.mutable_shape()->Add(type.shape.begin(), type.shape.end());
}

Result<TensorType> unpack_type(const rpc::Type& packed) {
  const std::optional<DType> dtype = dtype_from_id(packed.dtype());
  if (!dtype) return error(StatusCode::kUnsupported, "unknown tensor type {}", packed.dtype());
  const TensorType type{*dtype, Shape(std::span(packed.shape().data(), packed.shape().size()))};
  KEEL_TRY(type.validate());
  if (type.shape.element_count() <= kMaxValues) return type;
  return error(StatusCode::kOutOfRange, "{} is beyond a worker's limit of 2^40 values", to_string(type));
}

Result<Op> unpack_op(std::uint32_t id) {
  if (id < all_ops().size()) return static_cast<Op>(id);
  return error(StatusCode::kUnsupported, "unknown op {}", id);
}

void pack_node(const Node& node, rpc::Node& out) {
  out.set_op(static_cast<std::uint32_t>(node.op));
  for (const Value input : node.inputs) out.add_inputs(input.id);
  pack_type(node.type, *out.mutable_type());
  if (node.op == Op::kInput && node.extent) out.set_extent(node.extent.id);
  out.set_name(node.name);
  pack_attributes(node, out);
}

Result<Node> unpack_node(const rpc::Node& packed) {
  Node node{.extent = packed.has_extent() ? Extent{packed.extent()} : Extent{}, .name = packed.name()};
  KEEL_ASSIGN(node.op, unpack_op(packed.op()));
  KEEL_ASSIGN(node.type, unpack_type(packed.type()));
  if (packed.extent() < 0) return error(kInvalid, "the extent of {} is out of range", to_string(node.op));
  for (const std::int32_t input : packed.inputs()) node.inputs.push_back({input});
  KEEL_ASSIGN(node.attributes, unpack_attributes(node.op, packed));
  return node;
}

Status check_count(int count, int most, std::string_view what) {
  if (count <= most) return {};
  return error(StatusCode::kOutOfRange, "{} {} are beyond a worker's limit of {}", count, what, most);
}

}  // namespace

void pack(const Graph& graph, rpc::Graph& out) {
  out.mutable_capacities()->Add(graph.capacities().begin(), graph.capacities().end());
  for (const Node& node : graph.nodes()) pack_node(node, *out.add_nodes());
  for (const Value output : graph.outputs()) out.add_outputs(output.id);
}

Result<Graph> unpack(const rpc::Graph& graph) {
  KEEL_TRY(check_count(graph.nodes_size(), kMaxNodes, "nodes"));
  KEEL_TRY(check_count(graph.outputs_size(), kMaxNodes, "outputs"));
  KEEL_TRY(check_count(graph.capacities_size(), kMaxExtents, "extents"));
  GraphBuilder builder;
  for (const std::int64_t capacity : graph.capacities()) builder.extent(capacity);
  for (int id = 0; id < graph.nodes_size(); ++id) {
    const Result<Node> node = unpack_node(graph.nodes(id));
    if (!node.ok()) return node.status().within(fmt::format("node {}", id));
    const Value value = builder.replay(*node, node->inputs);
    if (!value) break;  // `build` has the reason.
    if (value.id != id)
      return error(kInvalid, "node {}: an op's further results must follow it directly, and in order", id);
    if (builder.type(value) == node->type) continue;
    return error(kInvalid, "node {} gives {}, not {}", id, to_string(builder.type(value)),
                 to_string(node->type));
  }
  std::vector<Value> outputs;
  for (const std::int32_t output : graph.outputs()) outputs.push_back({output});
  KEEL_ASSIGN(Graph built, builder.build(outputs));
  if (std::ssize(built.nodes()) == graph.nodes_size()) return built;
  return error(kInvalid,
               "the graph must list all results of each op, and its outputs must be distinct "
               "computations that own their memory");
}

void pack(const StorageRequest& request, rpc::Storage& out) {
  pack_type(request.type, *out.mutable_type());
  out.set_role(static_cast<std::uint32_t>(request.role));
  out.set_name(std::string(request.name));
  for (const Use use : request.uses.first(std::min<std::size_t>(request.uses.size(), kMaxUses))) {
    rpc::Use& packed = *out.add_uses();
    packed.set_op(static_cast<std::uint32_t>(use.op));
    packed.set_operand(use.operand);
  }
}

Result<StorageRequest> unpack(const rpc::Storage& storage, std::vector<Use>& uses) {
  KEEL_TRY(check_count(storage.uses_size(), kMaxUses, "uses"));
  for (const rpc::Use& use : storage.uses()) {
    KEEL_ASSIGN(const Op op, unpack_op(use.op()));
    uses.push_back({op, use.operand()});
  }
  StorageRequest request{.uses = uses, .name = storage.name()};
  KEEL_ASSIGN(request.type, unpack_type(storage.type()));
  KEEL_ASSIGN(request.role, unpack_op(storage.role()));
  return request;
}

void pack(const DeviceInfo& device, rpc::Device& out) {
  out.set_name(device.name);
  out.set_description(device.description);
  out.set_memory_pool(device.memory_pool);
  out.set_memory_total(device.memory_total);
  out.set_memory_available(device.memory_available);
  out.set_memory_limit(device.memory_limit);
  for (const auto& [key, value] : device.properties) {
    rpc::Property& property = *out.add_properties();
    property.set_key(key);
    property.set_value(value);
  }
}

DeviceInfo unpack(const rpc::Device& device) {
  DeviceInfo info{.name = foreign_text(device.name()),
                  .description = foreign_text(device.description()),
                  .memory_pool = foreign_text(device.memory_pool()),
                  .memory_total = device.memory_total(),
                  .memory_available = device.memory_available(),
                  .memory_limit = device.memory_limit()};
  for (const rpc::Property& property : device.properties())
    info.properties.emplace_back(foreign_text(property.key()), foreign_text(property.value()));
  return info;
}

}  // namespace keel::wire
