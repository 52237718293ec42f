#include "backends/vulkan/parameters.h"

#include <cstring>

#include "base/checked.h"

namespace keel::vulkan {
namespace {

/// As in prelude.glsl.
struct Pointer {
  VkDeviceAddress address;
  U32 offset;
};

constexpr std::size_t block_bytes(std::size_t views, std::size_t strips) {
  return sizeof(gpu::Arguments) + sizeof(Pointer) * (gpu::kViews.size() + 1 + views + strips) +
         sizeof(gpu::View) * views + sizeof(gpu::Strip) * strips;
}
static_assert(std::max(block_bytes(gpu::kMostExtraOperands, 0), block_bytes(0, gpu::kMostStrips)) <=
              Parameters::kMostBytes);

}  // namespace

std::size_t Parameters::bytes_for(const gpu::Launch& launch) {
  return round_up(block_bytes(launch.more.size(), launch.strips.size()), Buffer::kAlignment);
}

Result<Parameters> Parameters::create(Pipelines& pipelines, std::size_t bytes) {
  constexpr std::string_view kAction = "make a descriptor";
  Context& context = pipelines.context();
  Parameters made;
  made.layout_ = pipelines.layout();
  // The descriptor has one range for all launches, and it must end within the buffer.
  KEEL_ASSIGN(made.buffer_, Buffer::create(context, bytes + kMostBytes, Buffer::Kind::kParameters));
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
  KEEL_ASSIGN(made.pool_, context.make(kAction, api().vkCreateDescriptorPool, api().vkDestroyDescriptorPool,
                                       {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        .maxSets = 1,
                                        .poolSizeCount = 1,
                                        .pPoolSizes = &size}));
  VkDescriptorSetLayout layout = pipelines.set_layout();
  const VkDescriptorSetAllocateInfo request{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                            made.pool_.get(), 1, &layout};
  KEEL_TRY(context.check(api().vkAllocateDescriptorSets(context.device(), &request, &made.set_), kAction));
  const VkDescriptorBufferInfo range{made.buffer_.handle(), 0, kMostBytes};
  const VkWriteDescriptorSet binding{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = made.set_,
                                     .descriptorCount = 1,
                                     .descriptorType = size.type,
                                     .pBufferInfo = &range};
  api().vkUpdateDescriptorSets(context.device(), 1, &binding, 0, nullptr);
  return made;
}

void Parameters::write(std::size_t offset, const gpu::Launch& launch, const gpu::Arguments& arguments,
                       const Places& places) const {
  std::byte* next = buffer_.mapped() + offset;
  const auto append = [&](const auto& value) {
    std::memcpy(next, &value, sizeof(value));
    next += sizeof(value);
  };
  append(arguments);
  for (const gpu::Operand& operand : launch.operands) append(Pointer{places.address_of(operand), 0});
  append(Pointer{places.workspace, static_cast<U32>(places.fault_offset)});
  for (const gpu::Operand& operand : launch.more) {
    append(Pointer{places.address_of(operand), 0});
    append(operand.live_view(places.live, places.workspace_offset));
  }
  for (const gpu::Operand& operand : launch.strips) {
    append(Pointer{places.address_of(operand), 0});
    append(operand.strip(places.workspace_offset));
  }
}

void Parameters::dispatch(VkCommandBuffer commands, VkPipeline pipeline, std::size_t offset,
                          std::size_t first_group, std::size_t groups) const {
  const auto dynamic_offset = static_cast<U32>(offset);
  const auto first = static_cast<U32>(first_group);
  api().vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
  api().vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout_, 0, 1, &set_, 1,
                                &dynamic_offset);
  api().vkCmdPushConstants(commands, layout_, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(first), &first);
  api().vkCmdDispatch(commands, static_cast<U32>(groups), 1, 1);
}

}  // namespace keel::vulkan
