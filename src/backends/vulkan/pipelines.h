#pragma once

#include <map>
#include <mutex>

#include "backends/vulkan/context.h"
#include "os/keyed_cache.h"

namespace keel::vulkan {

/// Makes each pipeline when it is first needed, and keeps it, on disk too. All have one layout: a uniform
/// buffer with a dynamic offset, and the first group as a push constant. For any thread.
class Pipelines {
 public:
  /// The context must outlive them.
  static Result<std::unique_ptr<Pipelines>> create(Context& context);
  explicit Pipelines(Context& context);

  Context& context() const { return context_; }
  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  VkPipelineLayout layout() const { return layout_.get(); }

  Result<VkPipeline> get(const gpu::Variant& variant);

 private:
  Result<Owned<VkPipeline>> build(const std::string& shader, const Constants& constants) const;

  Context& context_;
  KeyedCache disk_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  std::mutex mutex_;
  std::map<std::string, Owned<VkPipeline>> pipelines_;
};

}  // namespace keel::vulkan
