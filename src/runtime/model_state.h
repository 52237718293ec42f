#pragma once

#include <mutex>

#include "keel/engine/model.h"
#include "models/model.h"
#include "placement/placement.h"
#include "runtime/residency.h"
#include "tokenizer/tokenizer.h"

namespace keel::engine {

class RuntimeSlot;

/// What a Model and its contexts share.
struct ModelState {
  /// As `Model::open`, on devices that are open already.
  static Result<Model> open(const std::string& path, DeviceList devices, const ModelOptions& options);
  /// For a model that needs no tokenizer.
  static Model wrap(models::Model model, Placement placement);
  static ModelState& of(const Model& model) { return *model.state_; }
  static const std::shared_ptr<ModelState>& shared(const Model& model) { return model.state_; }

  ModelState(models::Model checked, Result<text::Tokenizer> loaded, SamplerOptions sampling,
             Placement opened);

  const models::Model model;
  const Result<text::Tokenizer> tokenizer;  ///< Or why the model has none.
  const ModelInfo info;
  const std::shared_ptr<comm::Job> job;  ///< That of the devices, if any.

  Placement placement;
  std::vector<std::weak_ptr<RuntimeSlot>> slots;  ///< Of the contexts.
  std::mutex placement_mutex;                     ///< Guards those two.
  Residency residency;

  Status check_token(Token token) const noexcept;
};

}  // namespace keel::engine
