#include "backends/cuda/program.h"

#include <algorithm>

#include "base/checked.h"
#include "graph/op_table.h"

namespace keel::cuda {

using gpu::ExtentUse;
using gpu::kFaultRoom;

Result<std::unique_ptr<Program>> Program::compile(Toolkit& toolkit, const Graph& graph,
                                                  std::span<const backend::Region> parameters,
                                                  std::span<const backend::Region> outputs) {
  auto program = std::make_unique<Program>(toolkit);
  std::vector<gpu::Binding> bindings;
  for (const std::span<const backend::Region> regions : {parameters, outputs}) {
    for (const backend::Region region : regions) {
      program->buffers_.push_back(storage_of(region).memory.get());
      bindings.push_back({region.offset, storage_of(region).panels});
    }
  }
  KEEL_ASSIGN(program->launch_list_, make_launch_list(graph, bindings, toolkit.abilities));
  KEEL_TRY(Support{program->launch_list_.runs}.check_complete(graph).within(
      "with tensors that were allocated for other uses"));
  program->workspace_bytes_ = workspace_bytes(graph, program->launch_list_);
  program->replays_ = {program->launch_list_, graph.capacities().size(), false};
  for (const gpu::Launch& launch : program->launch_list_.launches) {
    Kernel& kernel = program->kernels_.emplace_back();
    if (launch.variant.kernel == kGemm) {
      KEEL_TRY(toolkit.blas->start());
    } else {
      KEEL_ASSIGN(kernel, toolkit.kernels.get(launch.variant));
    }
  }
  return program;
}

std::size_t Program::workspace_bytes(const Graph& graph, const gpu::LaunchList& launch_list) {
  const bool takes_indices = std::ranges::any_of(
      graph.nodes(), [](const Node& node) { return op_def(node.op).count(OperandDef::Kind::kIndices) > 0; });
  return takes_indices ? round_up(launch_list.workspace_bytes, kFaultRoom) + kFaultRoom
                       : launch_list.workspace_bytes;
}

CUdeviceptr Program::fault_address(CUdeviceptr workspace) const {
  return workspace_bytes_ > launch_list_.workspace_bytes ? workspace + workspace_bytes_ - kFaultRoom : 0;
}

Parameters Program::parameters_of(const gpu::Launch& launch, CUdeviceptr workspace,
                                  std::span<const std::int64_t> live) const {
  const auto buffer_of = [&](const gpu::Operand& operand) -> U64 {
    if (operand.buffer == gpu::Operand::kAbsent) return 0;
    return operand.buffer == gpu::Operand::kWorkspace ? workspace : buffers_[operand.buffer];
  };
  Parameters parameters{.args = launch.arguments(live, 0), .fault = fault_address(workspace)};
  parameters.args.run = 1;  // The Fault is cleared for each run.
  std::ranges::transform(launch.operands, parameters.buffers, buffer_of);
  std::ranges::transform(launch.more, parameters.buffers + kMore, buffer_of);
  for (std::size_t i = 0; i < launch.more.size(); ++i) parameters.more[i] = launch.more[i].live_view(live, 0);
  for (std::size_t i = 0; i < launch.strips.size(); ++i) {
    parameters.strips[i] = launch.strips[i].strip(0);
    parameters.strips[i].offset += buffer_of(launch.strips[i]);
  }
  return parameters;
}

Status Program::launch_all(CUstream stream, CUdeviceptr workspace, std::span<const std::int64_t> live) const {
  if (const CUdeviceptr fault = fault_address(workspace))
    KEEL_TRY(
        toolkit_.context->check(api().cuMemsetD8Async(fault, 0, sizeof(gpu::Fault), stream), "clear memory"));
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    const gpu::Launch& launch = launch_list_.launches[i];
    const std::size_t blocks = launch.groups(launch.arguments(live, 0));
    if (blocks == 0) continue;
    Parameters parameters = parameters_of(launch, workspace, live);
    KEEL_TRY(launch.variant.kernel == kGemm
                 ? toolkit_.blas->multiply(stream, parameters)
                 : toolkit_.kernels.launch(stream, kernels_[i], blocks, parameters));
  }
  return {};
}

// A prompt's sizes seldom come again, and its kernels last far longer than their launches.
bool Program::suits_a_graph(std::span<const std::int64_t> live) const {
  if (!toolkit_.options.graphs) return false;
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (replays_.use_of(i) == ExtentUse::kInLaunches && live[i] > kFewTokens) return false;
  }
  std::size_t kernels = 0;
  for (const gpu::Launch& launch : launch_list_.launches) {
    if (launch.groups(launch.arguments(live, 0)) == 0) continue;
    if (launch.variant.kernel == kGemm) return false;
    ++kernels;
  }
  return kernels > 1;
}

Result<ReplayHandle> Program::capture(CUstream stream, CUdeviceptr workspace,
                                      std::span<const std::int64_t> live) const {
  constexpr std::string_view kAction = "capture a graph";
  Context& context = *toolkit_.context;
  // In this mode, other threads may allocate meanwhile.
  KEEL_TRY(context.check(api().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), kAction));
  const Status launched = guarded([&] { return launch_all(stream, workspace, live); });
  const Result<GraphHandle> graph = GraphHandle::make(
      context, kAction, [&](CUgraph* made) { return api().cuStreamEndCapture(stream, made); });
  KEEL_TRY(launched);
  KEEL_TRY(graph.status());
  return ReplayHandle::make(context, kAction, api().cuGraphInstantiate, graph->get(), 0);
}

Status Program::enqueue(CUstream stream, CUdeviceptr workspace, std::span<const std::int64_t> live) {
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (replays_.use_of(i) != ExtentUse::kOnDevice) continue;
    KEEL_TRY(toolkit_.context->check(
        api().cuMemsetD32Async(fault_address(workspace) + sizeof(U32) * (gpu::kFirstLiveWord + i),
                               static_cast<U32>(live[i]), 1, stream),
        "set a live size"));
  }
  const std::lock_guard lock(mutex_);
  const ReplayHandle* replay = replays_.find(workspace, live);
  if (replay == nullptr) {
    if (!suits_a_graph(live)) return launch_all(stream, workspace, live);
    Result<ReplayHandle> graph = capture(stream, workspace, live);
    if (graph.status().code() == StatusCode::kInternal || graph.status().code() == StatusCode::kOutOfMemory) {
      // A full card has no room for a graph. Another thread that waits for the whole card, as cuBLAS does at
      // its end, spoils a capture. The kernels can run without a graph.
      toolkit_.context->log_failure(graph.status());
      return launch_all(stream, workspace, live);
    }
    KEEL_TRY(graph.status());
    replay = replays_.add(workspace, live,
                          *std::move(graph));  // The driver lets a dropped graph's launches finish.
  }
  return toolkit_.context->check(api().cuGraphLaunch(replay->get(), stream), "launch a graph");
}

}  // namespace keel::cuda
