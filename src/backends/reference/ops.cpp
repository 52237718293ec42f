#include "backends/reference/ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "device/index_errors.h"
#include "graph/mixers.h"

namespace keel::reference {
namespace {

using Inputs = std::span<const View>;

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

double activate(Activation activation, double x) {
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double unary(Unary function, double x) {
  switch (function) {
    case Unary::kExp: return std::exp(x);
    case Unary::kSigmoid: return 1 / (1 + std::exp(-x));
    case Unary::kSoftplus: return x > 40 ? x : std::log1p(std::exp(x));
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

/// The slots of the cache that a token's range stands for.
Result<std::vector<std::int64_t>> slots_seen(const Node& node, Inputs in, std::int64_t token) {
  const bool is_paged = node.op == Op::kPagedAttention;
  const Row range = in[3].row(token);
  const auto begin = static_cast<std::int64_t>(range[0]);
  const auto end = static_cast<std::int64_t>(range[1]);
  const std::int64_t limit = is_paged ? in[4].shape[0] * kPageSlots : in[1].shape[0];
  if (!backend::is_valid_range(begin, end, limit)) return backend::bad_range(begin, end, limit);
  std::vector<std::int64_t> slots(static_cast<std::size_t>(end - begin));
  std::iota(slots.begin(), slots.end(), begin);
  if (!is_paged || slots.empty()) return slots;
  const Row table = in[4].row(0);
  const std::int64_t pages = in[1].shape[0] / kPageSlots;
  for (std::int64_t& slot : slots) {
    const auto page = static_cast<std::int64_t>(table[slot / kPageSlots]);
    if (page < 0 || page >= pages) return backend::bad_index(node.op, page, pages);
    slot = page * kPageSlots + slot % kPageSlots;
  }
  return slots;
}

Status attention(const Node& node, Inputs in, const View& result) {
  const std::int64_t heads = result.shape[1];
  const std::int64_t groups = in[1].shape[1];
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    KEEL_ASSIGN(const std::vector<std::int64_t> slots, slots_seen(node, in, r / heads));
    const std::int64_t group = r % heads / (heads / groups);

    const Row query = in[0].row(r);
    Row weights;
    for (const std::int64_t slot : slots)
      weights.push_back(node.attributes.scale * dot(query, in[1].row(slot * groups + group)));
    if (sinks_of(node)) weights.push_back(in.back().row(0)[static_cast<std::size_t>(r % heads)]);
    const double max = weights.empty() ? 0 : *std::max_element(weights.begin(), weights.end());
    for (double& weight : weights) weight = std::exp(weight - max);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);

    Row accumulator(static_cast<std::size_t>(result.shape[2]));
    for (std::size_t seen = 0; seen < slots.size(); ++seen) {
      const Row value = in[2].row(slots[seen] * groups + group);
      for (std::size_t i = 0; i < accumulator.size(); ++i) accumulator[i] += weights[seen] / sum * value[i];
    }
    result.set_row(r, accumulator);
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
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    const Row row = x.row(r);
    std::vector<std::pair<double, double>> ranked;
    for (const double value : row) ranked.emplace_back(std::isnan(value) ? INFINITY : -value, ranked.size());
    std::sort(ranked.begin(), ranked.end());
    Row positions(static_cast<std::size_t>(result.shape.row_size()));
    for (std::size_t i = 0; i < positions.size(); ++i) positions[i] = ranked[i].second;
    result.set_row(r, positions);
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

Status expert_matmul(const View& x, const View& weights, const View& experts, const View& result) {
  return for_each_index(Op::kExpertMatMul, experts, weights.shape[0], result,
                        [&](std::int64_t token, std::int64_t position, std::int64_t expert) {
                          const Row row = x.row(token * x.shape[1] + position % x.shape[1]);
                          Row products;
                          for (std::int64_t n = 0; n < weights.shape[1]; ++n)
                            products.push_back(dot(row, weights.row(expert * weights.shape[1] + n)));
                          return products;
                        });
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

Status check_state_slots(Op op, const Row& slots, const View& state) {
  for (const double slot : slots) {
    if (slot < 0 || slot >= static_cast<double>(state.shape[0]))
      return backend::bad_index(op, static_cast<std::int64_t>(slot), state.shape[0]);
  }
  return {};
}

Status causal_conv(Inputs in, const View& output, const View& state) {
  const std::int64_t heads = state.shape[1];
  const std::int64_t kept = state.shape[2];
  for (std::int64_t r = 0; r < output.shape.row_count(); ++r) {
    const Row slots = in[3].row(r / heads);
    KEEL_TRY(check_state_slots(Op::kCausalConv, slots, state));
    const auto state_row = [&](double slot, std::int64_t i) {
      return (static_cast<std::int64_t>(slot) * heads + r % heads) * kept + i;
    };
    Row result(static_cast<std::size_t>(output.shape[2]));
    for (std::int64_t tap = 0; tap <= kept; ++tap) {
      const Row input = tap < kept ? state.row(state_row(slots[0], tap)) : in[0].row(r);
      const Row filter = in[1].row(tap * heads + r % heads);
      for (std::size_t i = 0; i < result.size(); ++i) result[i] += filter[i] * input[i];
      if (tap > 0) state.set_row(state_row(slots[1], tap - 1), input);
    }
    output.set_row(r, result);
  }
  return {};
}

Status gated_delta_rule(const Attributes& with, Inputs in, const View& output, const View& state) {
  const std::int64_t heads = state.shape[1];
  const std::int64_t key_heads = in[0].shape[1];
  const std::int64_t key_size = state.shape[2];
  for (std::int64_t r = 0; r < output.shape.row_count(); ++r) {
    const std::int64_t token = r / heads;
    const std::int64_t head = r % heads;
    const Row slots = in[6].row(token);
    KEEL_TRY(check_state_slots(Op::kGatedDeltaRule, slots, state));
    const auto state_row = [&](double slot, std::int64_t i) {
      return (static_cast<std::int64_t>(slot) * heads + head) * key_size + i;
    };
    const std::int64_t key_row = token * key_heads + key_head_of(head, heads, key_heads, with.head_order);
    const Row q = in[0].row(key_row);
    const Row k = in[1].row(key_row);
    const double decay = std::exp(in[3].row(token)[head]);
    const double beta = in[4].row(token)[head];

    std::vector<Row> memory;
    Row delta = in[2].row(r);
    for (std::int64_t i = 0; i < key_size; ++i) {
      Row& row = memory.emplace_back(state.row(state_row(slots[0], i)));
      for (std::size_t j = 0; j < row.size(); ++j) {
        row[j] *= decay;
        delta[j] -= k[i] * row[j];
      }
    }
    Row result(delta.size());
    for (std::int64_t i = 0; i < key_size; ++i) {
      for (std::size_t j = 0; j < delta.size(); ++j) {
        memory[i][j] += k[i] * beta * delta[j];
        result[j] += with.scale * q[i] * memory[i][j];
      }
      state.set_row(state_row(slots[1], i), memory[i]);
    }
    output.set_row(r, result);
  }
  return {};
}

double clamped_gated(const Attributes& with, double gate, double up) {
  const double limit = with.limit;
  gate = std::min(gate, limit);
  return gate / (1 + std::exp(-with.scale * gate)) * (std::clamp(up, -limit, limit) + 1);
}

}  // namespace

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
    case Op::kPagedAttention: return attention(node, in, result);
    case Op::kDiv: return elementwise(in, result, [](double a, double b) { return a / b; });
    case Op::kMaximum: return elementwise(in, result, [](double a, double b) { return std::fmax(a, b); });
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
    case Op::kGatedDeltaRule: return gated_delta_rule(with, in, result, results[1]);
    case Op::kCausalConv: return causal_conv(in, result, results[1]);
    default: return error(StatusCode::kUnsupported, "cannot run {}", to_string(node.op));
  }
}

}  // namespace keel::reference
