// The ops with which a token chooses among experts.

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cpu/lowering.h"
#include "device/index_errors.h"

namespace keel::cpu {

void lower_softmax(Compiler& compiler, Value value) {
  const auto scale = compiler.machine().kernels.scale;
  const Operand x = compiler.operand(compiler.graph()[value].inputs[0]);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, out, 0, [=](const Run& run, std::int64_t row, float* /*scratch*/) {
    constexpr float kUnderflow = -104;  // Below this, e^x is 0 as a float. Masks make it common.
    auto* weights = out.row<float>(run, row);
    const std::span scores(x.floats(run, row, weights), static_cast<std::size_t>(x.row_size()));
    float max = std::numeric_limits<float>::lowest();
    for (const float score : scores) max = score > max ? score : max;
    double sum = 0;
    for (std::size_t i = 0; i < scores.size(); ++i) {
      weights[i] = scores[i] - max < kUnderflow ? 0 : std::exp(scores[i] - max);
      sum += weights[i];
    }
    scale(weights, sum == 0 ? 0 : static_cast<float>(1 / sum), weights, x.row_size());
  });
}

void lower_top_k(Compiler& compiler, Value value) {
  const Operand x = compiler.operand(compiler.graph()[value].inputs[0]);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, x, 2, [=](const Run& run, std::int64_t row, float* scratch) {
    const float* values = x.floats(run, row, scratch);
    const auto rank_of = [&](std::int32_t at) {
      return std::pair(std::isnan(values[at]) ? INFINITY : -values[at], at);
    };
    auto* order = reinterpret_cast<std::int32_t*>(scratch + x.row_size());
    std::iota(order, order + x.row_size(), 0);
    std::partial_sort(order, order + out.row_size(), order + x.row_size(),
                      [&](std::int32_t one, std::int32_t other) { return rank_of(one) < rank_of(other); });
    std::copy_n(order, out.row_size(), out.row<std::int32_t>(run, row));
  });
}

void lower_keep_top_groups(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const Operand x = compiler.operand(node.inputs[0]);
  const Operand out = compiler.result(value);
  const std::int64_t groups = x.shape()[1];
  const std::int64_t size = x.row_size();
  add_loop(
      compiler, groups * size, groups, [=](const Run& run) { return out.entries(run); },
      [=, kept = node.attributes.count](const Run& run, std::int64_t token, float* sums) {
        auto* scores = out.row<float>(run, token * groups);
        for (std::int64_t group = 0; group < groups; ++group) {
          x.copy_row(run, token * groups + group, out.row(run, token * groups + group));
          float best = -INFINITY;
          float second = -INFINITY;
          for (const float score : std::span(scores + group * size, size)) {
            if (score > second) second = score > best ? std::exchange(best, score) : score;
          }
          sums[group] = std::fmax(best + second, -INFINITY);
        }
        for (std::int64_t group = 0; group < groups; ++group) {
          const float own = sums[group];
          const auto better =
              std::count_if(sums, sums + group, [=](float sum) { return sum >= own; }) +
              std::count_if(sums + group, sums + groups, [=](float sum) { return sum > own; });
          if (better >= kept) std::fill_n(scores + group * size, size, -INFINITY);
        }
      });
}

void lower_gather_within(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const Operand tables = compiler.operand(node.inputs[0]);
  const Operand indices = compiler.operand(node.inputs[1]);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, out, 1, [=](const Run& run, std::int64_t row, float* scratch) -> Status {
    const std::int64_t token = row / out.shape()[1];
    const std::int64_t index = indices.integer(run, token, row % out.shape()[1]);
    const std::int64_t rows = tables.shape()[1];
    if (index < 0 || index >= rows) return backend::bad_index(Op::kGatherWithin, index, rows);
    std::copy_n(tables.floats(run, token % tables.shape()[0] * rows + index, scratch), out.row_size(),
                out.row<float>(run, row));
    return {};
  });
}

void lower_weighted_sum(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable* table = &compiler.machine().kernels;
  const Operand x = compiler.operand(node.inputs[0]);
  const Operand routing_weights = compiler.operand(node.inputs[1]);
  const Operand out = compiler.result(value);
  const std::int64_t rows = routing_weights.row_size();
  const std::int64_t size = x.row_size();
  add_loop(
      compiler, rows * size, rows + size, [=](const Run& run) { return out.rows(run); },
      [=](const Run& run, std::int64_t token, float* scratch) {
        const float* routing_weight = routing_weights.floats(run, token, scratch + size);
        auto* sum = out.row<float>(run, token);
        table->scale(x.floats(run, token * rows, scratch), routing_weight[0], sum, size);
        for (std::int64_t r = 1; r < rows; ++r)
          table->blend(sum, 1, x.floats(run, token * rows + r, scratch), routing_weight[r], sum, size);
      });
}

}  // namespace keel::cpu
