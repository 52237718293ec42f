#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/batch_plan.h"
#include "cache/cache_layout.h"
#include "exec/runner.h"
#include "models/spec.h"

namespace keel::engine {

/// The plan and the logits of one forward pass, in host buffers that are allocated once.
class MicroBatch {
 public:
  /// `inputs` are those that the model's graph declares.
  static Result<MicroBatch> create(const CacheLayout& layout, const models::ForwardPass& pass,
                                   const models::ModelSpec& model);
  /// What `create` allocates.
  static std::uint64_t host_bytes(const CacheLayout& layout, const models::ForwardPass& pass,
                                  const models::ModelSpec& model);

  BatchPlan& plan() { return plan_; }
  std::size_t size() const { return static_cast<std::size_t>(plan_.live[models::Dimension::kTokens]); }
  void clear() { plan_.live = {}; }
  bool has_room_for(const BatchItem& item) const;

  /// Fills the inputs that the model computes from the plan, which must be complete.
  Status compute_inputs();

  /// For the smallest of a ContextPlan's graphs that holds the tokens. It points into this object.
  exec::Runner::Request request() const;

  /// The rows are in the order in which their tokens were added.
  std::span<const float> logits(std::size_t row) const;
  /// Calls the observer of the forward pass, if it has one.
  void report_inputs() const;
  bool logits_are_finite() const;
  /// A row of Input::kHidden, and one of Output::kHidden. The graph must have them.
  std::span<float> hidden_input(std::size_t row);
  std::span<const float> hidden_output(std::size_t row) const;

 private:
  MicroBatch() = default;

  BatchPlan plan_;
  std::vector<HostBuffer> inputs_;  ///< The buffers that the graph takes.
  HostBuffer hidden_input_;
  std::vector<std::pair<models::ComputedInput, HostBuffer>> computed_inputs_;
  std::vector<HostBuffer> outputs_;  ///< The logits, and then any hidden states.
  models::DimensionSizes capacity_;
  std::size_t vocab_size_ = 0;
  std::size_t hidden_size_ = 0;
  std::vector<Shape> output_shapes_;
  models::InputObserver observer_;
  std::vector<models::ObservedProduct> observed_;
};

}  // namespace keel::engine
