#pragma once

#include "cli/flags/serve_flags.h"
#include "server/model_pool.h"

namespace keel::cli {

/// Makes models ready for `keel serve`, as its options say.
class ModelLoader {
 public:
  /// The flags must outlive it. `chat` is what they say about conversations.
  ModelLoader(const ServeFlags& flags, ChatRequest chat) : flags_(flags), chat_(std::move(chat)) {}

  /// The model of -m or -hf. On the other ranks of a job than the first, it follows that one until the end,
  /// and returns null.
  Result<std::shared_ptr<server::LoadedModel>> load_only() const;
  /// Opens the devices, which all models of a folder share. The loader must outlive the result.
  Result<server::ModelPool::Load> for_folder() const;

 private:
  bool generates(const Model& model) const;
  Result<ContextOptions> context_options(const Model& model) const;
  /// Whether the model fits beside those that are loaded, with a useful context and without streaming.
  bool fits_well(const Model& model) const;
  Result<std::shared_ptr<server::LoadedModel>> load(const Model& model, const std::string& name,
                                                    const ProgressCallback& progress) const;

  const ServeFlags& flags_;
  ChatRequest chat_;
};

}  // namespace keel::cli
