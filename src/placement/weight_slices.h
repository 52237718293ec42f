#pragma once

#include <span>
#include <string>

#include "keel/device/device_types.h"
#include "models/model.h"
#include "plan/team_plan.h"

namespace keel::engine {

/// A model's weights as a plan names them: whole, or the windows that its ranks hold.
class WeightSlices {
 public:
  WeightSlices(const models::Model& model, std::span<const plan::RankPlan> ranks)
      : model_(model), ranks_(ranks) {}

  Result<HostBuffer> read(const Node& weight) const;
  /// Needs only the model, so it may outlive this object. Empty unless the weight is a matrix.
  decltype(StorageRequest::reread) row_reader(const Node& weight) const;
  /// As `StorageRequest::origin` asks.
  std::string origin(const Node& weight) const;

 private:
  const plan::Slice* find(const Node& weight) const;

  const models::Model& model_;
  std::span<const plan::RankPlan> ranks_;
};

}  // namespace keel::engine
