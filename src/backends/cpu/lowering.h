#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "backends/cpu/compiler.h"
#include "base/checked.h"
#include "kernels/cpu/panel_layout.h"

// Each function adds the steps that compute its nodes.

namespace keel::cpu {

void lower_graph(Compiler& compiler);

/// A value of floats, a row at a time.
struct RowSource {
  Operand rows;  ///< Only for its shape and extent.
  std::int64_t scratch_rows;
  /// Returns where the row is: in `out`, unless it was somewhere already.
  std::function<const float*(const Run& run, std::int64_t row, float* scratch, float* out)> compute;
};

/// A run of norms, Hadamard transforms, and element-wise ops but cast. Each after the first has the one
/// before as its first operand, and is its only use. So a row goes through all of them while it is in the
/// cache.
using RowChain = std::span<const Value>;

/// The rows of the chain's last value. The next step must be the one that uses the result.
RowSource computed_rows(Compiler& compiler, RowChain chain);

void lower_rowwise(Compiler& compiler, RowChain chain);
void lower_concat(Compiler& compiler, Value value);
void lower_cast(Compiler& compiler, Value value);
void lower_gather(Compiler& compiler, Value value);
void lower_scatter(Compiler& compiler, Value value);
void lower_attention(Compiler& compiler, Value value);
void lower_select_slots(Compiler& compiler, Value value);
void lower_sparse_attention(Compiler& compiler, Value value);
void lower_softmax(Compiler& compiler, Value value);
void lower_top_k(Compiler& compiler, Value value);
void lower_keep_top_groups(Compiler& compiler, Value value);
void lower_gather_within(Compiler& compiler, Value value);
void lower_weighted_sum(Compiler& compiler, Value value);
void lower_causal_conv(Compiler& compiler, Value value);
/// The gated delta rule or the selective scan.
void lower_recurrence(Compiler& compiler, Value value);
/// Of one x and one choice of experts, as `lower_matmuls`; or one head_matmul.
void lower_expert_matmuls(Compiler& compiler, std::span<const Value> values);
/// For a matrix, or several, that is not stored in panels: packs it anew in each run. Each matrix starts a
/// panel.
const Buffer& add_packing(Compiler& compiler, Value weight, const kernels::PanelLayout& layout);

/// The kernels of one product. `query` sees no weights, so the buffers have room for either kind.
struct KernelChoice {
  const kernels::MatMulKernels* usual;
  const kernels::MatMulKernels* in_floats;  ///< The same as `usual`, unless that is fixed point.
  const kernels::MatMulKernels* chosen;

  /// A PanelCache has its room after the kernels' own scratch.
  std::size_t scratch_bytes(const kernels::PanelLayout& layout) const {
    return std::max(room_offset(*usual), room_offset(*in_floats)) + PanelCache::scratch_bytes(layout);
  }
  static std::size_t room_offset(const kernels::MatMulKernels& kernels) {
    return round_up(kernels.scratch_bytes, 64);
  }
};
/// For matmuls of one x. They use fixed point only if all their F16 and BF16 weights are known to be
/// balanced.
std::vector<KernelChoice> choose_kernels(const Compiler& compiler, std::span<const Value> values);

/// Matmuls of one x, none of which needs another's result. They share its rounding and one phase.
/// If `x_chain` is not empty, it ends in x, whose rows are then computed as they are rounded, and never
/// stored.
void lower_matmuls(Compiler& compiler, std::span<const Value> values, RowChain x_chain);

/// Ends the turns of the caches, after the step that multiplies these rows.
void add_finishing(Compiler& compiler, const Operand& rows, std::vector<PanelCache*> caches);

/// Cosines and sines by positions, frequencies, pairing and scale, so that all layers share them.
using RopeTables = std::map<std::tuple<std::int32_t, std::int32_t, RopePairing, float>, const Buffer*>;
void lower_rope(Compiler& compiler, Value value, RopeTables& tables);

/// Adds a step that calls `body(run, item, scratch)` for each item below `count(run)`. An item costs
/// about `item_values`, and the scratch holds `scratch_floats`. The body returns nothing or a Status.
template <class Count, class Body>
void add_loop(Compiler& compiler, std::int64_t item_values, std::int64_t scratch_floats, Count count,
              Body body) {
  class Loop final : public Step {
   public:
    Loop(std::int64_t grain, Count items, Body each)
        : grain_(grain), count_(std::move(items)), body_(std::move(each)) {}

    std::int64_t units(const Run& run) const override { return ceil_div<std::int64_t>(count_(run), grain_); }
    Status run(const Run& run, std::int64_t begin, std::int64_t end, std::byte* scratch) const override {
      auto* floats = reinterpret_cast<float*>(scratch);
      const auto last = std::min<std::int64_t>(end * grain_, count_(run));
      for (std::int64_t item = begin * grain_; item < last; ++item) {
        if constexpr (std::is_void_v<decltype(body_(run, item, floats))>) {
          body_(run, item, floats);
        } else {
          KEEL_TRY(body_(run, item, floats));
        }
      }
      return {};
    }

   private:
    std::int64_t grain_;
    Count count_;
    Body body_;
  };
  compiler.add(
      std::make_unique<Loop>(ceil_div(Step::kUnitValues, item_values), std::move(count), std::move(body)),
      static_cast<std::size_t>(scratch_floats) * sizeof(float));
}

/// Adds a step in which one thread calls `body(run)`, unless the operand has no live rows.
template <class Body>
void add_single(Compiler& compiler, const Operand& rows, Body body) {
  add_loop(
      compiler, Step::kUnitValues, 0, [rows](const Run& run) { return rows.rows(run) > 0 ? 1 : 0; },
      [body = std::move(body)](const Run& run, std::int64_t /*item*/, float* /*scratch*/) { body(run); });
}

/// A loop over the live rows of an operand, with scratch for `scratch_rows` of them.
template <class Body>
void add_row_loop(Compiler& compiler, const Operand& rows, std::int64_t scratch_rows, Body body) {
  add_loop(
      compiler, rows.row_size(), scratch_rows * rows.row_size(),
      [rows](const Run& run) { return rows.rows(run); }, std::move(body));
}

}  // namespace keel::cpu
