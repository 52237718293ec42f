// A tile of the cache in shared memory, as F16, for tiled_attention.cuh.
//
// A value of Q8_0 is the sum of two F16 numbers. If either cache is Q8_0, a tile therefore has half as many
// slots: its first rows hold their values rounded, and the others what that has left over.
#pragma once

#include "kernels/cuda/cache_runs.cuh"

/// The room for a key and for a value, and how many warps, a crew, share each query to have registers enough.
template <U32 KeySize, U32 ValueSize, U32 Crew>
struct TileShape {
  static constexpr U32 kCrew = Crew;
  static constexpr U32 kRows = Crew > 2 ? 16 : 32;  ///< Of the cache.
  static constexpr U32 kQueries = kTiledThreads / kWarp / Crew * 16;
  static constexpr U32 kKeyRuns = KeySize / 8;
  static constexpr U32 kValueRuns = ValueSize / 8;
  static constexpr U32 kOwnKeyRuns = kKeyRuns / Crew;
  static constexpr U32 kOwnValueRuns = kValueRuns / Crew;
};

template <class Shape>
struct Tile {
  // The spare run puts the rows that `load_matrices` reads at once into different banks.
  Words keys[Shape::kRows][Shape::kKeyRuns + 1];
  Words values[Shape::kRows][Shape::kValueRuns + 1];
  /// What each warp of a crew adds to the scores.
  Floats scores[Shape::kCrew > 1 ? kTiledThreads / kWarp : 1][Shape::kRows / 8][kWarp];
};

DEVICE bool has_two_planes(const Parameters& p) { return is_coded(p, kB) || is_coded(p, kC); }

/// Two numbers as the sums of two F16 numbers each.
struct SplitPair {
  DEVICE SplitPair(float x, float y)
      : high(pair_of_halves(x, y)),
        low(pair_of_halves(x - floats_of_halves(high), y - floats_of_halves(high >> 16))) {}

  U32 high;
  U32 low;
};

/// Turns a run into rounded F16 values, and returns what that has left over.
DEVICE Words split_run(Words& run, bool coded) {
  Words low = 0;
  if (!coded) return low;
  const Eight x = values_of(run, true);
  UNROLL for (U32 i = 0; i < 4; ++i) {
    const SplitPair pair(x.values[2 * i], x.values[2 * i + 1]);
    run.lane[i] = pair.high;
    low.lane[i] = pair.low;
  }
  return low;
}

/// A weight of 0 would not keep a value that is not finite from the queries that do not see it. So such
/// values become 0, and their key NaN: that reaches exactly the queries that see the slot.
template <class Shape, bool TwoPlanes>
DEVICE void load_tile(const Parameters& p, U32 group, U32 first, U32 end, Tile<Shape>& tile) {
  constexpr U32 kSlots = TwoPlanes ? Shape::kRows / 2 : Shape::kRows;
  constexpr U32 kTasks = kSlots * Shape::kKeyRuns;
  [[maybe_unused]] constexpr int kRoundsAtOnce = TwoPlanes ? 1 : 4;
#pragma unroll kRoundsAtOnce
  for (U32 round = 0; round < (kTasks + kTiledThreads - 1) / kTiledThreads; ++round) {
    const U32 task = round * kTiledThreads + threadIdx.x;
    if (kTasks % kTiledThreads != 0 && task >= kTasks) break;
    const U32 slot = task / Shape::kKeyRuns;
    const U32 run = task % Shape::kKeyRuns;
    const U32 stored = first + slot < end ? stored_slot(paging_in(p), first + slot) : 0;
    Words keys = load_cached(p, kB, stored, group, 8 * run, first + slot < end);
    Words values = load_cached(p, kC, stored, group, 8 * run, first + slot < end);
    const Words low_keys = split_run(keys, TwoPlanes && is_coded(p, kB));
    const Words low_values = split_run(values, TwoPlanes && is_coded(p, kC));
    U32 carries = 0;
    UNROLL for (const U32 pair : values.lane) carries |= (pair & 0x7C007C00U) + 0x04000400U;
    const U32 kept = (carries & 0x80008000U) == 0 ? ~0U : 0U;
    tile.keys[slot][run] = keys | ~kept;
    if constexpr (TwoPlanes) tile.keys[kSlots + slot][run] = low_keys;
    if (run >= Shape::kValueRuns) continue;
    tile.values[slot][run] = values & kept;
    if constexpr (TwoPlanes) tile.values[kSlots + slot][run] = low_values & kept;
  }
}
