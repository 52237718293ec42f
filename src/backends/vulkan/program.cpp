#include "backends/vulkan/program.h"

#include <algorithm>

#include "base/checked.h"

namespace keel::vulkan {
namespace {

/// Records launches, and starts a new command buffer whenever one has had its share of work.
class Recorder {
 public:
  Recorder(Context& context, Recording& recording) : context_(context), recording_(recording) {}

  Status add(VkPipeline pipeline, std::size_t offset, std::size_t groups, std::uint64_t work_of_group) {
    const std::uint64_t most_work = context_.hardware.submission_work;
    // With fewer groups than this, a submission would leave most of the device idle, and end no sooner.
    const std::size_t least_groups = 4 * std::size_t{context_.hardware.abilities.limits.compute_units};
    const std::size_t step =
        std::min<std::uint64_t>(std::max<std::uint64_t>(most_work / (work_of_group + 1), least_groups),
                                context_.hardware.most_groups);
    for (std::size_t first = 0; first < groups; first += step) {
      const std::size_t count = std::min(step, groups - first);
      if (recording_.submissions.empty() || work_ + count * work_of_group > most_work)
        KEEL_TRY(start_submission());
      if (first == 0) add_barrier();
      recording_.parameters.dispatch(recording_.submissions.back(), pipeline, offset, first, count);
      work_ += count * work_of_group;
    }
    return {};
  }

  Status finish() {
    return recording_.submissions.empty()
               ? Status()
               : context_.check(api().vkEndCommandBuffer(recording_.submissions.back()), kAction);
  }

 private:
  static constexpr std::string_view kAction = "record commands";

  Status start_submission() {
    KEEL_TRY(finish());
    KEEL_ASSIGN(VkCommandBuffer commands, context_.make_command_buffer(recording_.pool.get()));
    recording_.submissions.push_back(commands);
    work_ = 0;
    const VkCommandBufferBeginInfo usage{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
    return context_.check(api().vkBeginCommandBuffer(commands, &usage), kAction);
  }

  void add_barrier() const {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                                  VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    api().vkCmdPipelineBarrier(recording_.submissions.back(), VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                               VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, nullptr, 0, nullptr);
  }

  Context& context_;
  Recording& recording_;
  std::uint64_t work_ = 0;
};

}  // namespace

Result<std::unique_ptr<Program>> Program::compile(Pipelines& pipelines, const Graph& graph,
                                                  std::span<const backend::Region> parameters,
                                                  std::span<const backend::Region> outputs) {
  auto program = std::make_unique<Program>(pipelines);
  std::vector<gpu::Binding> bindings;
  for (const std::span<const backend::Region> regions : {parameters, outputs}) {
    for (const backend::Region region : regions) {
      program->addresses_.push_back(storage_of(region).buffer.address());
      bindings.push_back({region.offset, storage_of(region).panels});
    }
  }
  KEEL_ASSIGN(program->launch_list_,
              make_launch_list(graph, bindings, pipelines.context().hardware.abilities));
  KEEL_TRY(Support{program->launch_list_.runs}.check_complete(graph).within(
      "with tensors that were allocated for other uses"));
  program->replays_ = {program->launch_list_, graph.capacities().size(), true};
  for (const gpu::Launch& launch : program->launch_list_.launches) {
    KEEL_ASSIGN(program->kernels_.emplace_back(), pipelines.get(launch.variant));
  }
  return program;
}

std::size_t Program::workspace_bytes(const gpu::LaunchList& launch_list) {
  return round_up(launch_list.workspace_bytes, gpu::kFaultRoom) + gpu::kFaultRoom;
}

Result<std::shared_ptr<const Recording>> Program::recording_for(backend::Region workspace,
                                                                std::span<const std::int64_t> live) {
  const VkDeviceAddress buffer = storage_of(workspace).buffer.address();
  const std::lock_guard lock(mutex_);
  if (const auto* known = replays_.find(buffer + workspace.offset, live)) return *known;
  KEEL_ASSIGN(auto recording, record({addresses_, live, buffer, workspace.offset, fault_offset(workspace)}));
  return *replays_.add(buffer + workspace.offset, live, std::move(recording));
}

Result<std::shared_ptr<const Recording>> Program::record(const Places& places) const {
  std::size_t bytes = 0;
  for (const gpu::Launch& launch : launch_list_.launches) {
    if (launch.groups(launch.arguments(places.live, 0)) > 0) bytes += Parameters::bytes_for(launch);
  }
  auto recording = std::make_shared<Recording>();
  KEEL_ASSIGN(recording->parameters, Parameters::create(pipelines_, bytes));
  KEEL_ASSIGN(recording->pool, pipelines_.context().make_command_pool(0));

  Recorder recorder(pipelines_.context(), *recording);
  std::size_t offset = 0;
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    const gpu::Launch& launch = launch_list_.launches[i];
    gpu::Arguments arguments = launch.arguments(places.live, places.workspace_offset);
    arguments.run = 1;  // The Fault is cleared for each run.
    const std::size_t groups = launch.groups(arguments);
    if (groups == 0) continue;
    recording->parameters.write(offset, launch, arguments, places);
    KEEL_TRY(recorder.add(kernels_[i], offset, groups, work_of_group(launch, arguments, places.live)));
    offset += Parameters::bytes_for(launch);
  }
  KEEL_TRY(recorder.finish());
  return std::shared_ptr<const Recording>(std::move(recording));
}

}  // namespace keel::vulkan
