#include "backends/zdnn/program.h"

#include <algorithm>

#include "plan/plan.h"

namespace keel::zdnn {
namespace {

bool is_rows_of_weight(const Graph& graph, const Node& node) {
  const Node& root = graph[node.layout.root];
  const std::int64_t depth = node.type.shape.row_size();
  return root.op == Op::kWeight && root.type.shape.rank() == 2 && root.type.shape[1] == depth &&
         node.layout.offset % depth == 0 && node.layout.strides[0] == depth && node.layout.strides[1] == 1;
}

const Node& x_of(const Graph& graph, const Node& matmul) {
  const Node& x = graph[matmul.inputs[0]];
  return x.op == Op::kCast ? graph[x.inputs[0]] : x;
}

/// Gives each matmul that is no output a place at the start of the workspace, and returns their size.
template <class Place>
std::size_t place_inner_results(const Graph& graph, Place place) {
  std::vector<bool> is_output(graph.nodes().size());
  for (const Value output : graph.outputs()) is_output[output.id] = true;
  std::size_t bytes = 0;
  for (Value value{0}; value.id < std::ssize(is_output); ++value.id) {
    if (graph[value].op != Op::kMatMul || is_output[value.id]) continue;
    place(value, bytes);
    bytes = plan::add_bytes(bytes, graph[value].type.bytes());
  }
  return bytes;
}

}  // namespace

Support support_for(const Graph& graph, const Limits& limits) {
  Support support;
  ScratchSizes sizes;
  const auto decline_cast = [&](Value value) {
    if (graph[value].op == Op::kCast) support.runs[value.id] = false;
  };
  for (const Node& node : graph.nodes()) {
    const bool multiplies = node.op == Op::kMatMul && is_rows_of_weight(graph, graph[node.inputs[1]]);
    const bool widens = node.op == Op::kCast && node.type.dtype == DType::kF32 &&
                        graph[node.inputs[0]].type.dtype == DType::kF16;
    support.runs.push_back(multiplies || widens || !is_computation(node.op));
    if (!multiplies) {
      std::ranges::for_each(node.inputs, decline_cast);
      continue;
    }
    const Node& weight = graph[graph[node.inputs[1]].layout.root];
    sizes.include(x_of(graph, node), TileShape::choose(limits, weight.type.shape));
  }
  std::ranges::for_each(graph.outputs(), decline_cast);
  support.workspace_bytes = place_inner_results(graph, [](Value, std::size_t) {}) + sizes.total();
  return support;
}

Result<std::unique_ptr<Program>> Program::create(const Api& api, ZeroBiases& biases, const Graph& graph,
                                                 std::span<const backend::Region> parameters,
                                                 std::span<const backend::Region> outputs) {
  auto program = std::make_unique<Program>(api, graph);
  const auto bind = [&](std::span<const Value> values, std::span<const backend::Region> regions) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      program->homes_[values[i].id] = {&host_storage(regions[i]), dynamic_cast<Weight*>(regions[i].storage),
                                       regions[i].offset};
    }
  };
  bind(graph.parameters(), parameters);
  bind(graph.outputs(), outputs);
  program->results_bytes_ = place_inner_results(
      graph, [&](Value value, std::size_t offset) { program->homes_[value.id].offset = offset; });
  for (Value value{0}; value.id < std::ssize(graph.nodes()); ++value.id) {
    if (graph[value].op == Op::kMatMul) KEEL_TRY(program->add_step(value, api.limits, biases));
  }
  return program;
}

Status Program::add_step(Value result, const Limits& limits, ZeroBiases& biases) {
  const Node& weight = graph_[graph_[result].inputs[1]];
  const Home& home = homes_[weight.layout.root.id];
  Step& step = steps_.emplace_back(Step{result});
  TileShape tile = TileShape::choose(limits, weight.type.shape);
  if (home.tiled != nullptr && home.tiled->type().shape[1] == weight.type.shape[1]) {
    const std::size_t offset = home.offset + bytes_of(weight.type.dtype, weight.layout.offset);
    KEEL_ASSIGN(step.product,
                Product::create(*home.tiled, static_cast<std::int64_t>(offset / weight.type.row_bytes()),
                                weight.type.shape[0], biases));
    tile = home.tiled->tile_shape();
  }
  sizes_.include(x_of(graph_, graph_[result]), tile);
  return {};
}

Result<HostBuffer> Program::readable(Value root, std::byte* workspace) const {
  const auto& [storage, tiled, offset] = homes_[root.id];
  const std::size_t size = graph_[root].type.bytes();
  if (tiled == nullptr)
    return HostBuffer::wrap({(storage != nullptr ? storage->data() : workspace) + offset, size}, nullptr);
  return tiled->canonical(offset, size);
}

Result<std::byte*> Program::writable(Value root, std::byte* workspace) const {
  const auto& [storage, tiled, offset] = homes_[root.id];
  if (tiled != nullptr) return tiled->open_for_writing(offset, graph_[root].type.bytes());
  if (storage == nullptr) return workspace + offset;
  KEEL_TRY(storage->make_writable());
  return storage->data() + offset;
}

Status Program::run(Step& step, std::byte* workspace, std::span<const std::int64_t> live) {
  const Node& x = x_of(graph_, graph_[step.result]);
  const Node& weight = graph_[graph_[step.result].inputs[1]];
  Shape shape = x.type.shape;
  if (x.extent) shape[0] = live[x.extent.id];
  // First, because the result may lie in other rows of the weight, and make them stale.
  if (step.product) KEEL_TRY(step.product->refresh_weight());
  KEEL_ASSIGN(std::byte* const result, writable(step.result, workspace));
  KEEL_ASSIGN(const HostBuffer x_bytes, readable(x.layout.root, workspace));
  const Operands operands{
      {x, x_bytes.data()}, shape.row_count(), reinterpret_cast<float*>(result), weight.type.shape[0]};
  if (step.product) return step.product->run(operands, scratch_);
  KEEL_ASSIGN(const HostBuffer rows, readable(weight.layout.root, workspace));
  multiply_on_host(operands, 0, operands.tokens, weight.type.dtype,
                   rows.data() + bytes_of(weight.type.dtype, weight.layout.offset), 0, operands.width,
                   scratch_.floats);
  return {};
}

Status Program::run(backend::Region workspace, std::span<const std::int64_t> live) {
  std::byte* memory = host_storage(workspace).data() + workspace.offset;
  scratch_.move_to(memory + results_bytes_, sizes_);
  for (Step& step : steps_) KEEL_TRY(run(step, memory, live));
  return {};
}

}  // namespace keel::zdnn
