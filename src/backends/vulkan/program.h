#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/vulkan/parameters.h"
#include "kernels/gpu/replays.h"

namespace keel::vulkan {

/// The commands of a run, for one workspace and one set of live sizes. They are submitted one buffer at a
/// time, and each is short enough for a desktop's watchdog.
struct Recording {
  Parameters parameters;
  Owned<VkCommandPool> pool;
  std::vector<VkCommandBuffer> submissions;
};

class Program final : public backend::Program {
 public:
  static Result<std::unique_ptr<Program>> compile(Pipelines& pipelines, const Graph& graph,
                                                  std::span<const backend::Region> parameters,
                                                  std::span<const backend::Region> outputs);
  explicit Program(Pipelines& pipelines) : pipelines_(pipelines) {}

  /// The workspace ends with the room for the Fault.
  static std::size_t workspace_bytes(const gpu::LaunchList& launch_list);
  std::size_t workspace_bytes() const override { return workspace_bytes(launch_list_); }
  std::size_t fault_offset(backend::Region workspace) const {
    return workspace.offset + workspace_bytes() - gpu::kFaultRoom;
  }

  /// Records the run unless that has been done.
  Result<std::shared_ptr<const Recording>> recording_for(backend::Region workspace,
                                                         std::span<const std::int64_t> live);

 private:
  Result<std::shared_ptr<const Recording>> record(const Places& places) const;

  Pipelines& pipelines_;
  gpu::LaunchList launch_list_;
  std::vector<VkPipeline> kernels_;         ///< Of each launch.
  std::vector<VkDeviceAddress> addresses_;  ///< Of each binding.
  std::mutex mutex_;
  gpu::Replays<std::shared_ptr<const Recording>> replays_;
};

}  // namespace keel::vulkan
