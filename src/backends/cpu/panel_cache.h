#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "keel/device/device_types.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/panel_layout.h"

namespace keel::cpu {

/// The panels of a weight that is read on demand. It has *slots* for some or all of the weight's matrices.
///
/// A product with a matrix that is in no slot reads a few rows at a time, lays them out, and multiplies them
/// while they are in L2. They go to a slot if the matrix has been given one, and otherwise to scratch memory.
///
/// A *turn* is `begin`, `want` for each matrix that an op needs, and `assign`; then `multiply` on any
/// threads; and `finish` if those all succeeded. The thread pool runs one program at a time, so turns never
/// overlap.
class PanelCache {
 public:
  static constexpr std::int64_t kPieceRows = 32;

  /// `slots` has room for the kept matrices. No matrix gets a slot in the first `delay` turns.
  PanelCache(const StorageRequest& request, int lanes, std::byte* slots, int delay);

  /// What `multiply` needs beyond the kernels' scratch.
  static std::size_t scratch_bytes(const kernels::PanelLayout& layout);

  void begin(std::int64_t tokens);
  void want(std::int64_t matrix, std::int64_t uses);
  void assign();
  /// Does the work, whose `panels` it chooses itself. `room` has `scratch_bytes`.
  Status multiply(std::int64_t matrix, const kernels::MatMulKernels& kernels, kernels::MatMulWork work,
                  std::byte* room);
  void finish();

  /// Copies canonical bytes from the weight's source.
  Status read(std::size_t offset, std::span<std::byte> bytes) const;

 private:
  static constexpr std::int32_t kNoSlot = -1;

  struct Matrix {
    std::int32_t slot = kNoSlot;
    bool is_ready = false;  ///< Whether its slot is filled.
    std::int64_t last_turn = -1;
    std::size_t next_miss = 0;  ///< The first of this turn's misses that was not wanted before it.
    double score = 0;           ///< Its uses, of which the recent ones count most.
    std::atomic<bool> is_requested = false;
  };

  bool streams() const { return owners_.size() < matrices_.size(); }
  /// Takes a free slot, or that of a less useful matrix that this turn does not need.
  std::int32_t find_slot(double score);
  void read_ahead(std::size_t first_miss);
  void evict(std::int64_t matrix) const;

  kernels::PanelLayout layout_;
  decltype(StorageRequest::reread) read_rows_;
  OnDemand hints_;
  std::int64_t height_;
  std::size_t matrix_bytes_;
  std::byte* slots_;
  std::vector<Matrix> matrices_;
  std::vector<std::int64_t> owners_;  ///< Of each slot.
  std::size_t used_slots_ = 0;
  std::int64_t delay_;
  std::int64_t turn_ = 0;
  std::vector<std::int64_t> misses_;  ///< Of this turn, in the order in which they were wanted.
  std::vector<std::int64_t> by_score_;
};

}  // namespace keel::cpu
