#include "kernels/gpu/launch_list_builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/checked.h"
#include "kernels/gpu/panels.h"

namespace keel::gpu {
namespace {

std::size_t index(Value value) { return static_cast<std::size_t>(value.id); }

/// I32 has the kind of F32, whose words the kernels copy as bits.
U32 element_of(DType dtype) {
  if (dtype == DType::kF16) return kElementF16;
  if (dtype == DType::kQ8_0) return kElementQ8_0;
  return dtype == DType::kBF16 ? kElementBF16 : kElementF32;
}

Operand make_operand(int buffer, std::size_t offset, const TensorType& type, const Strides& strides,
                     Extent extent) {
  const int first_axis = kMaxRank - type.shape.rank();
  View view{.offset = offset, .shape = {1, 1, 1, 1}, .element = element_of(type.dtype)};
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    view.shape[first_axis + axis] = static_cast<U32>(type.shape[axis]);
    view.strides[first_axis + axis] = static_cast<U32>(strides[axis]);
  }
  return {buffer, view, extent, first_axis};
}

Operand panels_operand(int buffer, const TensorType& matrix, std::size_t first_row = 0) {
  Operand operand = make_operand(buffer, 0, matrix, {}, {});
  operand.view.in_panels = 1;
  operand.view.first_row = static_cast<U32>(first_row);
  return operand;
}

}  // namespace

LaunchListBuilder::LaunchListBuilder(const Graph& graph, std::span<const Binding> bindings,
                                     const Limits& limits)
    : graph_(graph),
      bindings_(bindings),
      limits_(limits),
      buffers_(graph.nodes().size(), Operand::kAbsent),
      uses_(graph.nodes().size()) {
  int next = 0;
  for (const Value value : graph.parameters()) buffers_[index(value)] = next++;
  for (const Value value : graph.outputs()) buffers_[index(value)] = next++;
  launch_list_.runs.assign(graph.nodes().size(), true);
  for (const Value output : graph.outputs()) ++uses_[index(output)];
  for (const Node& node : graph.nodes()) {
    if (!is_computation(node.op) || node.op == Op::kResult) continue;
    for (const Value input : node.inputs) ++uses_[index(graph[input].layout.root)];
  }
}

Result<LaunchList> LaunchListBuilder::build(const Lowering& lowering) && {
  for (; current_ < graph_.nodes().size(); ++current_) {
    const Node& node = graph_.nodes()[current_];
    if (!is_computation(node.op) || node.op == Op::kResult || current().id <= last_fused_.id) continue;
    if (can_address(current())) {
      lowering(*this, node);
    } else {
      decline();
    }
    for (const auto& [root, copy] : std::exchange(written_copies_, {})) move_panels(root, copy, true);
  }

  KEEL_ASSIGN(const plan::ScratchLayout layout, plan::share_scratch(lifetimes_));
  launch_list_.workspace_bytes = layout.bytes;
  for (std::size_t i = 0; i < launch_list_.launches.size(); ++i) {
    for_each_operand(launch_list_.launches[i], [&](Operand& operand) {
      if (!is_temporary(operand.buffer)) return;
      const std::size_t which = temporary_index(std::exchange(operand.buffer, Operand::kWorkspace));
      operand.view.offset += layout.offsets[which];
      // The workspace is one buffer too.
      if (layout.offsets[which] + lifetimes_[which].bytes > limits_.allocation_bytes)
        launch_list_.runs[node_of_launch_[i]] = false;
    });
  }
  return std::move(launch_list_);
}

const Binding* LaunchListBuilder::binding_of(Value root) const {
  const int buffer = buffers_[index(root)];
  return buffer == Operand::kAbsent || is_temporary(buffer) ? nullptr
                                                            : &bindings_[static_cast<std::size_t>(buffer)];
}

bool LaunchListBuilder::within_limits(const Node& node) const {
  const TensorType& whole = graph_[node.layout.root].type;
  const Binding* binding = binding_of(node.layout.root);
  if (binding != nullptr && binding->panels) return panel_bytes(*binding->panels) <= limits_.allocation_bytes;
  return whole.shape.element_count() <= kMostValues && whole.bytes() <= limits_.allocation_bytes;
}

bool LaunchListBuilder::can_address(Value op) const {
  const auto fits = [&](Value value) { return within_limits(graph_[value]); };
  return std::ranges::all_of(graph_.results(op), fits) && std::ranges::all_of(graph_[op].inputs, fits);
}

int LaunchListBuilder::allocate(std::size_t bytes) {
  lifetimes_.push_back(
      {round_up(bytes, plan::kScratchAlignment), std::numeric_limits<std::size_t>::max(), 0});
  return static_cast<int>(bindings_.size() + lifetimes_.size() - 1);
}

Operand LaunchListBuilder::temporary(const TensorType& type, Extent extent) {
  if (type.shape.element_count() > kMostValues) decline();
  return make_operand(allocate(type.bytes()), 0, type, contiguous_strides(type.shape), extent);
}

Operand LaunchListBuilder::temporary_panels(const TensorType& matrix) {
  if (!fits_panels(matrix)) decline();
  return panels_operand(allocate(panel_bytes(matrix)), matrix);
}

void LaunchListBuilder::move_panels(Value root, int copy, bool back) {
  const Binding& binding = *binding_of(root);
  const TensorType& matrix = *binding.panels;
  const Operand panels = panels_operand(buffers_[index(root)], matrix);
  const Operand canonical{copy};
  add(rearrange(back ? panels : canonical, back ? canonical : panels, matrix, binding.offset,
                graph_[root].type.bytes(), matrix.row_bytes()));
}

Operand LaunchListBuilder::operand(Value value) {
  const Node& node = graph_[value];
  const Value root = node.layout.root;
  if (buffers_[index(root)] == Operand::kAbsent) buffers_[index(root)] = allocate(graph_[root].type.bytes());
  int buffer = buffers_[index(root)];
  std::size_t offset = bytes_of(node.type.dtype, node.layout.offset);
  if (const Binding* binding = binding_of(root); binding != nullptr && binding->panels) {
    if (graph_[root].type.shape.element_count() > kMostValues) decline();
    buffer = allocate(graph_[root].type.bytes());
    move_panels(root, buffer, false);
  } else if (binding != nullptr) {
    offset += binding->offset;
  }
  return make_operand(buffer, offset, node.type, node.layout.strides, node.extent);
}

Operand LaunchListBuilder::result(Value value) {
  const Value root = graph_[value].layout.root;
  const Operand written = operand(value);
  if (written.buffer != buffers_[index(root)]) written_copies_.emplace_back(root, written.buffer);
  return written;
}

std::optional<Operand> LaunchListBuilder::stored_panels(Value value) const {
  const Node& node = graph_[value];
  const Binding* binding = binding_of(node.layout.root);
  if (binding == nullptr || !binding->panels || node.extent) return std::nullopt;
  const Shape& shape = node.type.shape;
  const std::int64_t row_size = binding->panels->shape[1];
  if (shape.rank() < 2 || shape.row_size() != row_size || node.layout.strides != contiguous_strides(shape) ||
      node.layout.offset % row_size != 0) {
    return std::nullopt;
  }
  const std::size_t offset = binding->offset + bytes_of(node.type.dtype, node.layout.offset);
  return panels_operand(buffers_[index(node.layout.root)], as_matrix(node.type),
                        offset / node.type.row_bytes());
}

Operand LaunchListBuilder::once(const std::string& key, const std::function<Operand()>& make) {
  const auto found = made_once_.find(key);
  return found != made_once_.end() ? found->second : made_once_[key] = make();
}

void LaunchListBuilder::add(Launch launch) {
  if (launch.more.size() > kMostExtraOperands || launch.strips.size() > kMostStrips) return decline();
  launch.settings.units = limits_.compute_units;
  for_each_operand(launch, [&](const Operand& operand) {
    if (!is_temporary(operand.buffer)) return;
    plan::Lifetime& lifetime = lifetimes_[temporary_index(operand.buffer)];
    lifetime.first = std::min(lifetime.first, launch_list_.launches.size());
    lifetime.last = launch_list_.launches.size();
  });
  launch_list_.launches.push_back(std::move(launch));
  node_of_launch_.push_back(current_);
}

}  // namespace keel::gpu
