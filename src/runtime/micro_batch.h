#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/batch_plan.h"
#include "cache/cache_layout.h"
#include "exec/runner.h"

namespace keel::engine {

/// The plan and the logits of one forward pass, in host buffers that are allocated once.
class MicroBatch {
 public:
  /// `inputs` are those that the model's graph declares.
  static Result<MicroBatch> create(const CacheLayout& layout, std::span<const models::Input> inputs,
                                   std::int32_t vocab_size);
  /// What `create` allocates.
  static std::uint64_t host_bytes(const CacheLayout& layout, std::int32_t vocab_size);

  BatchPlan& plan() { return plan_; }
  std::size_t size() const { return static_cast<std::size_t>(plan_.live[models::Dimension::kTokens]); }
  void clear() { plan_.live = {}; }
  bool has_room_for(const BatchItem& item) const;

  /// For the smallest of a ContextPlan's graphs that holds the tokens. It points into this object.
  exec::Runner::Request request() const;

  /// The rows are in the order in which their tokens were added.
  std::span<const float> logits(std::size_t row) const;
  bool logits_are_finite() const;

 private:
  MicroBatch() = default;

  BatchPlan plan_;
  std::vector<HostBuffer> inputs_;  ///< Those of the plan's buffers that the graph takes.
  HostBuffer logits_;
  models::DimensionSizes capacity_;
  std::size_t vocab_size_ = 0;
};

}  // namespace keel::engine
