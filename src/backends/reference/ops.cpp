#include "backends/reference/ops.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/reference/mixers.h"
#include "device/index_errors.h"

namespace keel::reference {
namespace {

double activate(Activation activation, double x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double unary(Unary function, double x) {
  switch (function) {
    case Unary::kExp: return std::exp(x);
    case Unary::kSigmoid: return 1 / (1 + std::exp(-x));
    case Unary::kSoftplus: return x > 40 ? x : std::log1p(std::exp(x));
    case Unary::kSquaredRelu: return x < 0 ? 0 : x * x;
    case Unary::kSignedSqrt: return std::copysign(std::sqrt(std::abs(x)), x);
    case Unary::kGeluErf: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  }
  return NAN;
}

/// result = function(a, b), where b is the last input, broadcast.
template <class Function>
Status elementwise(Inputs in, const View& result, Function function) {
  const View second = in.back().broadcast_to(result.shape);
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    Row a = in[0].row(r);
    const Row b = second.row(r);
    std::transform(a.begin(), a.end(), b.begin(), a.begin(), function);
    result.set_row(r, a);
  }
  return {};
}

Status norm(const Node& node, Inputs in, const View& result) {
  const bool centred = node.op == Op::kLayerNorm;
  const Row weight = in[1].row(0);
  const Row bias = centred ? in[2].row(0) : Row(weight.size());
  const auto size = static_cast<double>(weight.size());
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    Row x = in[0].row(r);
    const double mean = centred ? std::accumulate(x.begin(), x.end(), 0.0) / size : 0;
    for (double& value : x) value -= mean;
    const double deviation = std::sqrt(dot(x, x) / size + node.attributes.epsilon);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = weight[i] * x[i] / deviation + bias[i];
    result.set_row(r, x);
  }
  return {};
}

Status matmul(const View& x, const View& weight, const View& result) {
  constexpr std::int64_t kBatch = 64;  // Rows of x that share one decoding of the weight.
  for (std::int64_t first = 0; first < x.shape.row_count(); first += kBatch) {
    std::vector<Row> rows;
    for (std::int64_t r = first; r < std::min(first + kBatch, x.shape.row_count()); ++r)
      rows.push_back(x.row(r));
    std::vector<Row> products(rows.size());
    for (std::int64_t n = 0; n < weight.shape[0]; ++n) {
      const Row weights = weight.row(n);
      for (std::size_t r = 0; r < rows.size(); ++r) products[r].push_back(dot(rows[r], weights));
    }
    for (std::size_t r = 0; r < rows.size(); ++r)
      result.set_row(first + static_cast<std::int64_t>(r), products[r]);
  }
  return {};
}

/// Gathers `indexed[index]` into `listed[i]`, or scatters the other way.
Status move_rows(Op op, const View& indexed, const View& indices, const View& listed) {
  const std::int64_t rows_per_entry = listed.shape.row_count() / listed.shape[0];
  std::int64_t row = 0;
  for (const double value : indices.row(0)) {
    const auto index = static_cast<std::int64_t>(value);
    if (index < 0 || index >= indexed.shape[0]) return backend::bad_index(op, index, indexed.shape[0]);
    for (std::int64_t r = index * rows_per_entry; r < (index + 1) * rows_per_entry; ++r, ++row) {
      if (op == Op::kGatherRows) {
        listed.set_row(row, indexed.row(r));
      } else {
        indexed.set_row(r, listed.row(row));
      }
    }
  }
  return {};
}

Status rope(const Attributes& attributes, Inputs in, const View& result) {
  const Row positions = in[1].row(0);
  const Row frequencies = in[2].row(0);
  const bool adjacent = attributes.pairing == RopePairing::kAdjacent;
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    Row x = in[0].row(r);
    for (std::size_t n = 0; n < frequencies.size(); ++n) {
      const double angle = positions[static_cast<std::size_t>(r / result.shape[1])] * frequencies[n];
      double& a = x[adjacent ? 2 * n : n];
      double& b = x[adjacent ? 2 * n + 1 : n + frequencies.size()];
      const double rotated = a * std::cos(angle) - b * std::sin(angle);
      b = attributes.scale * (a * std::sin(angle) + b * std::cos(angle));
      a = attributes.scale * rotated;
    }
    result.set_row(r, x);
  }
  return {};
}

Status hadamard(const View& x, std::size_t count, const View& result) {
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    const Row row = x.row(r);
    Row sums(row.size());
    for (std::size_t i = 0; i < row.size(); ++i) {
      for (std::size_t j = 0; j < count; ++j)
        sums[i] += (std::popcount(i & j) % 2 == 0 ? 1 : -1) * row[i - i % count + j];
      sums[i] /= std::sqrt(static_cast<double>(count));
    }
    result.set_row(r, sums);
  }
  return {};
}

Status softmax(const View& x, const View& result) {
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    Row row = x.row(r);
    const double max =
        std::accumulate(row.begin(), row.end(), -0x1p200, [](double a, double b) { return std::fmax(a, b); });
    for (double& value : row) value = std::exp(value - max);
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& value : row) value = sum == 0 ? 0 : value / sum;
    result.set_row(r, row);
  }
  return {};
}

Status top_k(const View& x, const View& result) {
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r)
    result.set_row(r, positions_of_largest(x.row(r), result.shape.row_size()));
  return {};
}

Status keep_top_groups(const View& x, std::int64_t kept, const View& result) {
  const std::int64_t groups = x.shape[1];
  for (std::int64_t first = 0; first < result.shape.row_count(); first += groups) {
    Row sums;
    for (std::int64_t r = first; r < first + groups; ++r) {
      const Row row = x.row(r);
      const Row best = positions_of_largest(row, 2);
      sums.push_back(static_cast<float>(row[static_cast<std::size_t>(best[0])] +
                                        row[static_cast<std::size_t>(best[1])]));
      result.set_row(r, Row(row.size(), -INFINITY));
    }
    for (const double group : positions_of_largest(sums, kept))
      result.set_row(first + static_cast<std::int64_t>(group),
                     x.row(first + static_cast<std::int64_t>(group)));
  }
  return {};
}

Status concat(const View& a, const View& b, const View& result) {
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    Row row = a.row(r);
    std::ranges::copy(b.row(r), std::back_inserter(row));
    result.set_row(r, row);
  }
  return {};
}

/// Sets each row of the result [T, n, ...] to `row(token, position, index)`, for indices [T, n] below
/// `limit`.
template <class RowOf>
Status for_each_index(Op op, const View& indices, std::int64_t limit, const View& result, RowOf row) {
  for (std::int64_t token = 0; token < result.shape[0]; ++token) {
    std::int64_t position = 0;
    for (const double value : indices.row(token)) {
      const auto index = static_cast<std::int64_t>(value);
      if (index < 0 || index >= limit) return backend::bad_index(op, index, limit);
      result.set_row(token * result.shape[1] + position, row(token, position, index));
      ++position;
    }
  }
  return {};
}

Status gather_within(const View& tables, const View& indices, const View& result) {
  return for_each_index(Op::kGatherWithin, indices, tables.shape[1], result,
                        [&](std::int64_t token, std::int64_t /*position*/, std::int64_t index) {
                          return tables.row(token % tables.shape[0] * tables.shape[1] + index);
                        });
}

Row times_matrix(const Row& row, const View& matrices, std::int64_t matrix) {
  Row products;
  for (std::int64_t n = 0; n < matrices.shape[1]; ++n)
    products.push_back(dot(row, matrices.row(matrix * matrices.shape[1] + n)));
  return products;
}

Status expert_matmul(const View& x, const View& weights, const View& experts, const View& result) {
  return for_each_index(Op::kExpertMatMul, experts, weights.shape[0], result,
                        [&](std::int64_t token, std::int64_t position, std::int64_t expert) {
                          return times_matrix(x.row(token * x.shape[1] + position % x.shape[1]), weights,
                                              expert);
                        });
}

Status head_matmul(const View& x, const View& weights, const View& result) {
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r)
    result.set_row(r, times_matrix(x.row(r), weights, r % x.shape[1]));
  return {};
}

Status weighted_sum(const View& x, const View& routing_weights, const View& result) {
  for (std::int64_t token = 0; token < result.shape[0]; ++token) {
    Row sum(static_cast<std::size_t>(result.shape[1]));
    std::int64_t r = token * x.shape[1];
    for (const double routing_weight : routing_weights.row(token)) {
      const Row row = x.row(r++);
      for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += routing_weight * row[i];
    }
    result.set_row(token, sum);
  }
  return {};
}

double clamped_gated(const Attributes& with, double gate, double up) {
  const double limit = with.limit;
  gate = std::min(gate, limit);
  return gate / (1 + std::exp(-with.scale * gate)) * (std::clamp(up, -limit, limit) + 1);
}

}  // namespace

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Row positions_of_largest(const Row& row, std::int64_t count) {
  std::vector<std::pair<double, double>> ranked;
  for (const double value : row) ranked.emplace_back(std::isnan(value) ? INFINITY : -value, ranked.size());
  std::sort(ranked.begin(), ranked.end());
  Row positions(static_cast<std::size_t>(std::min(count, std::ssize(row))));
  for (std::size_t i = 0; i < positions.size(); ++i) positions[i] = ranked[i].second;
  return positions;
}

Status evaluate(const Node& node, Inputs in, std::span<const View> results) {
  const View& result = results[0];
  const View& work = node.op == Op::kScatterRows ? in[2] : result;
  if (work.shape[0] == 0) return {};
  const Attributes& with = node.attributes;
  switch (node.op) {
    case Op::kCast: return elementwise(in, result, [](double x, double) { return x; });
    case Op::kAdd: return elementwise(in, result, [](double a, double b) { return a + b; });
    case Op::kMul: return elementwise(in, result, [](double a, double b) { return a * b; });
    case Op::kScale: return elementwise(in, result, [&](double x, double) { return x * with.scale; });
    case Op::kActivate:
      return elementwise(in, result, [&](double x, double) { return activate(with.activation, x); });
    case Op::kGated:
      return elementwise(in, result,
                         [&](double gate, double up) { return activate(with.activation, gate) * up; });
    case Op::kRmsNorm:
    case Op::kLayerNorm: return norm(node, in, result);
    case Op::kMatMul: return matmul(in[0], in[1], result);
    case Op::kGatherRows: return move_rows(node.op, in[0], in[1], result);
    case Op::kScatterRows: return move_rows(node.op, result, in[1], in[2]);
    case Op::kRope: return rope(with, in, result);
    case Op::kAttention:
    case Op::kSparseAttention:
    case Op::kMaskedAttention:
    case Op::kPagedAttention: return attention(node, in, result);
    case Op::kDiv: return elementwise(in, result, [](double a, double b) { return a / b; });
    case Op::kMaximum: return elementwise(in, result, [](double a, double b) { return std::fmax(a, b); });
    case Op::kHadamard: return hadamard(in[0], static_cast<std::size_t>(node.attributes.count), result);
    case Op::kSoftmax: return softmax(in[0], result);
    case Op::kTopK: return top_k(in[0], result);
    case Op::kGatherWithin: return gather_within(in[0], in[1], result);
    case Op::kExpertMatMul: return expert_matmul(in[0], in[1], in[2], result);
    case Op::kWeightedSum: return weighted_sum(in[0], in[1], result);
    case Op::kSoftCap:
      return elementwise(in, result,
                         [&](double x, double) { return with.limit * std::tanh(x / with.limit); });
    case Op::kClampedGated:
      return elementwise(in, result, [&](double gate, double up) { return clamped_gated(with, gate, up); });
    case Op::kUnary:
      return elementwise(in, result, [&](double x, double) { return unary(with.function, x); });
    case Op::kSelectiveScan:
    case Op::kGatedDeltaRule: return recurrence(node, in, result, results[1]);
    case Op::kConcat: return concat(in[0], in[1], result);
    case Op::kHeadMatMul: return head_matmul(in[0], in[1], result);
    case Op::kKeepTopGroups: return keep_top_groups(in[0], with.count, result);
    case Op::kSelectSlots: return select_slots(node, in, result);
    case Op::kCausalConv: return causal_conv(in, result, results[1]);
    default: return error(StatusCode::kUnsupported, "cannot run {}", to_string(node.op));
  }
}

}  // namespace keel::reference
