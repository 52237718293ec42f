#pragma once

#include <map>
#include <span>
#include <vector>

#include "cache/batch_plan.h"
#include "exec/runner.h"
#include "keel/engine/model.h"
#include "keel/engine/pooling.h"

// Forward passes over whole texts. Their tokens lie side by side, with no padding. Only attention sees gaps:
// each text's keys and values get *slots* that start at a multiple of 16, and cross the border of a page only
// if they start at one. The CPU then adds up the same numbers in the same order, wherever a text lies.

namespace keel::engine {

struct PackedText {
  std::vector<Token> tokens;
  std::size_t second_type_from = SIZE_MAX;  ///< The first token that has the token type 1.
};

/// Deals texts out to passes, the longest first.
class TextPacker {
 public:
  struct Place {
    std::size_t text = 0;
    std::int32_t first_slot = 0;
  };
  struct Pass {
    std::vector<Place> places;
    std::int32_t slots = 0;
  };

  explicit TextPacker(std::span<const PackedText> texts);
  bool is_done() const { return waiting_.empty(); }
  /// It has at most `slots_for(usual_slots)`, unless a text needs more.
  Pass next(std::int32_t usual_slots);

  /// The size of the smallest graph with so many slots. A graph's gathers cost as much when it is not full.
  static std::int32_t slots_for(std::int64_t slots);

 private:
  std::multimap<std::int32_t, std::size_t> waiting_;  ///< By their lengths.
};

/// The inputs and the hidden states of one pass, in host buffers that are allocated once.
class PackedBatch {
 public:
  /// The graphs go from the smallest to the largest, which is that of `pass`.
  static Result<PackedBatch> create(const models::ForwardPass& pass, std::span<const Graph> graphs,
                                    bool is_causal);
  /// What `create` allocates.
  static std::uint64_t host_bytes(const models::ForwardPass& pass);

  std::int32_t most_slots() const { return graph_slots_.back(); }

  Status fill(std::span<const PackedText> texts, const TextPacker::Pass& pass, Pooling pooling);
  /// It points into this object.
  exec::Runner::Request request() const { return {graph_, plan_.live.values, inputs_, {&hidden_, 1}}; }
  /// The pooled hidden states of the text at this place of the pass.
  std::vector<float> pooled(std::size_t place) const;

 private:
  PackedBatch() = default;
  void add(const PackedText& text, std::int32_t first_slot, Pooling pooling);

  BatchPlan plan_;
  HostBuffer token_types_;
  HostBuffer slot_tokens_;
  HostBuffer hidden_;
  std::vector<HostBuffer> inputs_;
  std::vector<std::pair<models::ComputedInput, HostBuffer>> computed_inputs_;
  std::vector<std::int32_t> graph_slots_;
  std::size_t graph_ = 0;
  std::vector<std::int64_t> first_rows_;  ///< Of each text among the hidden states, and then their end.
  std::size_t hidden_size_ = 0;
  std::int32_t window_ = 0;
  bool is_causal_ = false;
};

}  // namespace keel::engine
