#pragma once

#include <algorithm>
#include <map>
#include <tuple>

#include "backends/cpu/compiler.h"
#include "base/checked.h"

// Each function adds the steps that compute its nodes.

namespace keel::cpu {

void lower_graph(Compiler& compiler);

void lower_elementwise(Compiler& compiler, Value value);
void lower_norm(Compiler& compiler, Value value);
void lower_gather(Compiler& compiler, Value value);
void lower_scatter(Compiler& compiler, Value value);
void lower_attention(Compiler& compiler, Value value);
/// Matmuls of one x, none of which needs another's result. They share its rounding and one phase.
void lower_matmuls(Compiler& compiler, std::span<const Value> values);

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

/// A loop over the live rows of an operand, with scratch for `scratch_rows` of them.
template <class Body>
void add_row_loop(Compiler& compiler, const Operand& rows, std::int64_t scratch_rows, Body body) {
  add_loop(
      compiler, rows.row_size(), scratch_rows * rows.row_size(),
      [rows](const Run& run) { return rows.rows(run); }, std::move(body));
}

}  // namespace keel::cpu
