#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "base/checked.h"
#include "keel/engine/context.h"
#include "models/forward_pass.h"

// The sizes of a context's cache. It has a pool for each kind of cache, and a pool's *unit* is a page or a
// state.

namespace keel::engine {

using models::ByCacheKind;
using models::CacheKind;
using PoolSizes = ByCacheKind<std::int64_t>;

/// Slots are I32 in a graph.
inline constexpr std::int64_t kMaxPages = std::numeric_limits<std::int32_t>::max() / kPageSlots;

constexpr std::int64_t pages_for(std::int64_t tokens) { return (tokens + kPageSlots - 1) / kPageSlots; }

/// What a model's layers keep of a sequence.
struct CacheSpec {
  /// Of one unit over all layers. It is 0 for a kind that the model does not have.
  ByCacheKind<std::uint64_t> unit_bytes;
  std::int32_t window = 0;

  static CacheSpec of(const models::ForwardPass& pass);

  bool has(CacheKind kind) const { return unit_bytes[kind] > 0; }
  /// Whether a sequence can resume only where a checkpoint has kept its window or its state.
  bool needs_checkpoints() const { return has(CacheKind::kWindow) || has(CacheKind::kRecurrent); }
  /// The first page that the token at this position sees in a window layer. A sequence always needs its last
  /// page, to append to it.
  std::int32_t first_window_page(std::int32_t position) const {
    return std::max(std::min(position - window + 1, position - 1), 0) / kPageSlots;
  }
};

/// Whether the sequences of a context may together need more pages than it has.
enum class Paging : std::uint8_t {
  kReserved,  ///< Every sequence can have the full length at once.
  kShared,    ///< Any one sequence can. A scheduler keeps the rest within the pool.
  kPacked,    ///< There is no cache, since each pass holds whole texts.
};

struct CacheLayout {
  /// A sequence holds this many tokens behind its window, so that it can go back a little without a replay.
  static constexpr std::int32_t kWindowSlack = kPageSlots;
  static_assert(SpeculationOptions::kMostTokens < kWindowSlack);
  /// Each token of a draft needs a recurrent state of its own, and states are large.
  static constexpr std::int32_t kMostDraftStates = 7;

  CacheSpec spec;
  ContextOptions options;  ///< With the length settled.
  Paging paging = Paging::kReserved;
  std::int32_t draft_rows = 0;                   ///< The most draft tokens of all sequences together.
  std::int32_t draft_states = 0;                 ///< The states that the pool has for them.
  std::optional<models::Dimension> hidden_rows;  ///< As in `models::Capacity`.
  PoolSizes pools;

  /// The most draft tokens that the pools can take back.
  std::int32_t most_drafted() const { return spec.has(CacheKind::kRecurrent) ? draft_states : draft_rows; }
  /// The pools without which the sequences cannot run.
  PoolSizes least_pools() const;
  /// Those, and room for a few checkpoints.
  PoolSizes usual_pools() const;
  /// Those, and room for every sequence at full length and for the prompts that are to stay cached.
  PoolSizes largest_pools() const;

  models::Capacity capacity(std::int64_t tokens, std::int64_t outputs) const;
  std::uint64_t bytes() const;

 private:
  /// The window pages that some sequences can hold while they share a micro-batch.
  std::int64_t window_pages(std::int64_t sequences, std::int64_t tokens) const;
  bool keeps_checkpoints() const { return options.cache_bytes != 0 || !options.cache_folder.empty(); }
};

}  // namespace keel::engine
