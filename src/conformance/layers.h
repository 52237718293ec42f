#pragma once

#include "conformance/op_cases.h"

// Whole layers as models build them, with the batches that a server gives them. A device may fuse any part of
// one.

namespace keel::conformance {

/// A sequence's share of a batch.
struct SequenceStep {
  std::int32_t tokens = 1;
  std::int32_t earlier = 0;  ///< The tokens that it has had before.
};
using Steps = std::vector<SequenceStep>;

struct ExpertsLayer {
  enum class Gate : std::uint8_t { kTwoMatrices, kOneMatrix, kClampedWithBiases };

  DType dtype;
  std::int64_t experts;
  std::int64_t used;
  std::int64_t rows;
  std::int64_t depth;
  Gate gate = Gate::kTwoMatrices;
};
/// The gated product of the gate and up projections.
Value gated_experts(ScenarioBuilder& b, const ExpertsLayer& layer, std::int64_t tokens);

struct AttentionLayer {
  DType cache;
  std::int64_t heads;
  std::int64_t groups;
  std::int64_t key_size;
  /// If it is smaller than `key_size`, each value is the start of its key, as in MLA.
  std::int64_t value_size;
};
/// Causal attention, through a page table whose pages are in reverse order.
Value paged_sequences(ScenarioBuilder& b, const AttentionLayer& layer, const Steps& steps);

struct MixerLayer {
  enum class Kind : std::uint8_t { kDeltaNet, kTiledDeltaNet, kMamba, kShortConv };

  Kind kind;
  std::int64_t key_heads;
  std::int64_t heads;
  std::int64_t key_size;
  std::int64_t value_size;
};
/// A recurrent layer between its projections. Every second sequence leaves its old state as it was. Without
/// any steps, 9 tokens read and write slots at random.
Value recurrent_mixer(ScenarioBuilder& b, const MixerLayer& layer, const Steps& steps);

}  // namespace keel::conformance
