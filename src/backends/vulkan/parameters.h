#pragma once

#include <span>

#include "backends/vulkan/buffer.h"
#include "backends/vulkan/pipelines.h"

namespace keel::vulkan {

/// Where the operands of a run are.
struct Places {
  std::span<const VkDeviceAddress> bindings;
  std::span<const std::int64_t> live;
  VkDeviceAddress workspace = 0;  ///< Of its buffer, in which these two offsets count.
  std::size_t workspace_offset = 0;
  std::size_t fault_offset = 0;

  VkDeviceAddress address_of(const gpu::Operand& operand) const {
    if (operand.buffer == gpu::Operand::kAbsent) return 0;
    return operand.buffer == gpu::Operand::kWorkspace ? workspace : bindings[operand.buffer];
  }
};

/// The uniform blocks of some launches, as KERNEL_WITH in prelude.glsl declares them, and the descriptor that
/// reaches them.
class Parameters {
 public:
  /// What one launch's block takes at most.
  static constexpr std::size_t kMostBytes = 5 * Buffer::kAlignment;
  static std::size_t bytes_for(const gpu::Launch& launch);

  static Result<Parameters> create(Pipelines& pipelines, std::size_t bytes);
  Parameters() = default;

  void write(std::size_t offset, const gpu::Launch& launch, const gpu::Arguments& arguments,
             const Places& places) const;
  /// Adds the dispatch of some of the groups of the launch whose block is at `offset`.
  void dispatch(VkCommandBuffer commands, VkPipeline pipeline, std::size_t offset, std::size_t first_group,
                std::size_t groups) const;

 private:
  Buffer buffer_;
  Owned<VkDescriptorPool> pool_;
  VkDescriptorSet set_ = nullptr;
  VkPipelineLayout layout_ = nullptr;
};

}  // namespace keel::vulkan
