#include "backends/vulkan/pipelines.h"

#include <array>

#include "keel/base/log.h"
#include "kernels/vulkan/shaders.h"
#include "os/files.h"

namespace keel::vulkan {
namespace {

template <class T>
std::size_t hash_of(std::span<const T> items) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(items.data()), items.size_bytes()});
}

std::string contents_of(VkDevice device, VkPipelineCache cache) {
  std::size_t size = 0;
  if (api().vkGetPipelineCacheData(device, cache, &size, nullptr) != VK_SUCCESS) return {};
  std::string bytes(size, '\0');
  return api().vkGetPipelineCacheData(device, cache, &size, bytes.data()) == VK_SUCCESS
             ? bytes.substr(0, size)
             : std::string();
}

}  // namespace

Pipelines::Pipelines(Context& context)
    : context_(context),
      disk_(context.hardware.disk_cache ? user_cache_folder("vulkan") : "",
            "Keel Vulkan pipeline, format 1") {}

Result<std::unique_ptr<Pipelines>> Pipelines::create(Context& context) {
  constexpr std::string_view kAction = "make a pipeline layout";
  auto pipelines = std::make_unique<Pipelines>(context);
  const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                             VK_SHADER_STAGE_COMPUTE_BIT};
  KEEL_ASSIGN(pipelines->set_layout_,
              context.make(kAction, api().vkCreateDescriptorSetLayout, api().vkDestroyDescriptorSetLayout,
                           {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                            .bindingCount = 1,
                            .pBindings = &binding}));
  VkDescriptorSetLayout set = pipelines->set_layout();
  const VkPushConstantRange first_group{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(U32)};
  KEEL_ASSIGN(
      pipelines->layout_,
      context.make(kAction, api().vkCreatePipelineLayout, api().vkDestroyPipelineLayout,
                   {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1, &set, 1, &first_group}));
  return pipelines;
}

Result<VkPipeline> Pipelines::get(const gpu::Variant& variant) {
  const std::string shader = shader_of(variant, context_.hardware.abilities);
  const std::string name = fmt::format("{} {} {}", shader, variant.rooms[0], variant.rooms[1]);
  const std::lock_guard lock(mutex_);
  Owned<VkPipeline>& pipeline = pipelines_[name];
  if (pipeline.get() != nullptr) return pipeline.get();
  Constants constants = context_.hardware.constants;
  if (variant.rooms[0] != 0) {
    constants.key_room = variant.rooms[0];
    constants.value_room = variant.rooms[1];
  }
  KEEL_ASSIGN(pipeline, build(shader, constants));
  return pipeline.get();
}

Result<Owned<VkPipeline>> Pipelines::build(const std::string& shader, const Constants& constants) const {
  const std::string action = "compile the kernel " + shader;
  const std::span<const U32> code = shader_code(shader);
  if (code.empty()) return error(StatusCode::kInternal, "this build has no shader {}", shader);
  const std::string key = fmt::format("{} {} {:x} {:x}", context_.hardware.cache_identity, shader,
                                      hash_of(code), hash_of(std::span(&constants, 1)));
  const std::string stored = disk_.load(key).value_or("");
  if (stored.empty()) log_message(LogLevel::kDebug, "compiling the Vulkan kernel " + shader);
  KEEL_ASSIGN(const Owned<VkPipelineCache> cache,
              context_.make(
                  action, api().vkCreatePipelineCache, api().vkDestroyPipelineCache,
                  {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0, stored.size(), stored.data()}));
  KEEL_ASSIGN(const Owned<VkShaderModule> module,
              context_.make(
                  action, api().vkCreateShaderModule, api().vkDestroyShaderModule,
                  {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, code.size_bytes(), code.data()}));

  std::array<VkSpecializationMapEntry, sizeof(Constants) / sizeof(U32)> entries{};
  for (U32 i = 0; i < entries.size(); ++i) entries[i] = {i, static_cast<U32>(i * sizeof(U32)), sizeof(U32)};
  const VkSpecializationInfo specialization{entries.size(), entries.data(), sizeof(constants), &constants};
  VkComputePipelineCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, VK_SHADER_STAGE_COMPUTE_BIT,
                module.get(), "main", &specialization},
      .layout = layout()};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      constants.subgroup_size};
  if (shader.starts_with("cooperative")) {
    request.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    chain(request.stage, subgroups);
  }
  VkPipeline made = nullptr;
  KEEL_TRY(context_.check(
      api().vkCreateComputePipelines(context_.device(), cache.get(), 1, &request, nullptr, &made), action));
  Owned<VkPipeline> pipeline(context_.device(), made, api().vkDestroyPipeline);
  if (stored.empty()) disk_.store(key, [&] { return contents_of(context_.device(), cache.get()); });
  return pipeline;
}

}  // namespace keel::vulkan
