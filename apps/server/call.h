#pragma once

#include "base/json_value.h"
#include "keel/engine/chat.h"
#include "keel/engine/embedder.h"

namespace keel::server {

class Writer;

/// The most answers to one prompt, and the most prompts in a request.
inline constexpr std::int32_t kMostChoices = 128;

/// The model, and what applies unless a request says otherwise.
struct ServedModel {
  Model model;
  std::string name;
  ChatRequest chat;
  GenerationRequest defaults;
  std::int32_t length = 0;           ///< Of the context, at its longest.
  std::optional<Embedder> embedder;  ///< If it is set, the model embeds or reranks, and does not generate.
  EmbedOptions embedding;

  ModelTask task() const {
    return embedder && model.info().task == ModelTask::kGenerate ? ModelTask::kEmbed : model.info().task;
  }
};

/// What an HTTP request asks for, in whatever API it came.
struct Call {
  GenerationRequest request;  ///< Without its prompt.
  std::vector<std::vector<Token>> prompts;
  std::int32_t copies = 1;  ///< The choices are each of the prompts in turn, this many times.
  bool streams = false;
  std::shared_ptr<Writer> writer;
  JsonValue reply;  ///< In place of a writer, if nothing is to be generated.
  /// In place of both, for work that takes long. It sets the number of tokens that it has read.
  std::function<Result<JsonValue>(const ProgressCallback& progress, std::uint64_t& tokens)> compute;

  std::size_t choices() const { return prompts.size() * static_cast<std::size_t>(copies); }

  std::vector<GenerationRequest> requests() const {
    std::vector<GenerationRequest> all(choices(), request);
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i].prompt = prompts[i / copies];
      if (request.sampling.seed) all[i].sampling.seed = *request.sampling.seed + i % copies;
    }
    return all;
  }
};

}  // namespace keel::server
