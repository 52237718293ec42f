#include "backends/reference/mixers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/index_errors.h"
#include "graph/mixers.h"

namespace keel::reference {
namespace {

using Slots = std::vector<std::int64_t>;

Slots slots_from(std::int64_t begin, std::int64_t end) {
  Slots slots(static_cast<std::size_t>(end - begin));
  std::iota(slots.begin(), slots.end(), begin);
  return slots;
}

/// Turns virtual slots into those of a cache of so many pages.
Result<Slots> through_pages(Op op, Slots slots, const View& page_table, std::int64_t pages) {
  if (slots.empty()) return slots;
  const Row table = page_table.row(0);
  for (std::int64_t& slot : slots) {
    const auto page = static_cast<std::int64_t>(table[slot / kPageSlots]);
    if (page < 0 || page >= pages) return backend::bad_index(op, page, pages);
    slot = page * kPageSlots + slot % kPageSlots;
  }
  return slots;
}

Result<Slots> listed_slots(const Row& list, std::int64_t limit) {
  Slots slots;
  for (const double entry : list) {
    const auto slot = static_cast<std::int64_t>(entry);
    if (slot < -1 || slot >= limit) return backend::bad_index(Op::kSparseAttention, slot, limit);
    if (slot >= 0) slots.push_back(slot);
  }
  return slots;
}

/// The slots of the cache that a token attends to.
Result<Slots> slots_seen(const Node& node, Inputs in, std::int64_t token) {
  if (node.op == Op::kSparseAttention) return listed_slots(in[3].row(token), in[1].shape[0]);
  const bool is_paged = node.op == Op::kPagedAttention;
  const Row range = in[3].row(token);
  const auto begin = static_cast<std::int64_t>(range[0]);
  const auto end = static_cast<std::int64_t>(range[1]);
  const std::int64_t limit = is_paged ? in[4].shape[0] * kPageSlots : in[1].shape[0];
  if (!backend::is_valid_range(begin, end, limit)) return backend::bad_range(begin, end, limit);
  if (!is_paged) return slots_from(begin, end);
  return through_pages(node.op, slots_from(begin, end), in[4], in[1].shape[0] / kPageSlots);
}

/// Removes the slots that the mask hides, and returns what it adds to the scores of the others.
Row drop_hidden(const Row& mask, Slots& slots) {
  Row biases;
  for (std::size_t i = 0; i < std::min(mask.size(), slots.size()); ++i) {
    if (mask[i] == -INFINITY) continue;
    slots[biases.size()] = slots[i];
    biases.push_back(mask[i]);
  }
  slots.resize(biases.size());
  return biases;
}

Status check_state_slots(Op op, const Row& slots, const View& state) {
  for (const double slot : slots) {
    if (slot < 0 || slot >= static_cast<double>(state.shape[0]))
      return backend::bad_index(op, static_cast<std::int64_t>(slot), state.shape[0]);
  }
  return {};
}

}  // namespace

Status attention(const Node& node, Inputs in, const View& result) {
  const std::int64_t heads = result.shape[1];
  const std::int64_t groups = in[1].shape[1];
  for (std::int64_t r = 0; r < result.shape.row_count(); ++r) {
    KEEL_ASSIGN(Slots slots, slots_seen(node, in, r / heads));
    Row weights = mask_of(node) ? drop_hidden(in[4].row(r / heads), slots) : Row(slots.size());
    const std::int64_t group = r % heads / (heads / groups);

    const Row query = in[0].row(r);
    for (std::size_t seen = 0; seen < slots.size(); ++seen)
      weights[seen] += node.attributes.scale * dot(query, in[1].row(slots[seen] * groups + group));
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

Status select_slots(const Node& node, Inputs in, const View& result) {
  const std::int64_t block = node.attributes.count;
  const std::int64_t heads = in[0].shape[1];
  const std::int64_t limit = in[3].shape[0] * kPageSlots;
  for (std::int64_t token = 0; token < result.shape[0]; ++token) {
    const Row range = in[2].row(token);
    const auto begin = static_cast<std::int64_t>(range[0]);
    const auto end = static_cast<std::int64_t>(range[1]);
    if (!backend::is_valid_block_range(begin, end, limit, block, in[1].shape[0]))
      return backend::bad_range(begin, end, limit);
    KEEL_ASSIGN(const Slots slots,
                through_pages(node.op, slots_from(begin, end), in[3], in[1].shape[0] * block / kPageSlots));

    Row scores(static_cast<std::size_t>((end - begin) / block));
    for (std::size_t i = 0; i < scores.size(); ++i) {
      const Row key = in[1].row(slots[i * block] / block);
      for (std::int64_t head = 0; head < heads; ++head)
        scores[i] += std::fmax(dot(in[0].row(token * heads + head), key), 0);
    }
    Row best = positions_of_largest(scores, selected_blocks(node));
    std::ranges::sort(best);
    Row chosen;
    for (const double number : best)
      std::copy_n(slots.begin() + static_cast<std::int64_t>(number) * block, block,
                  std::back_inserter(chosen));
    std::copy(slots.begin() + std::ssize(scores) * block, slots.end(), std::back_inserter(chosen));
    chosen.resize(static_cast<std::size_t>(result.shape[1]), -1);
    result.set_row(token, chosen);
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

Status recurrence(const Node& node, Inputs in, const View& output, const View& state) {
  const Attributes& with = node.attributes;
  const RecurrenceRoles roles = roles_in(node.op);
  const std::int64_t heads = state.shape[1];
  const std::int64_t key_heads = in[1].shape[1];
  const std::int64_t key_size = state.shape[2];
  for (std::int64_t r = 0; r < output.shape.row_count(); ++r) {
    const std::int64_t token = r / heads;
    const std::int64_t head = r % heads;
    const Row slots = in[6].row(token);
    KEEL_TRY(check_state_slots(node.op, slots, state));
    const auto state_row = [&](double slot, std::int64_t i) {
      return (static_cast<std::int64_t>(slot) * heads + head) * key_size + i;
    };
    const std::int64_t key_row = token * key_heads + key_head_of(head, heads, key_heads, with.head_order);
    const Row q = in[roles.queries].row(key_row);
    const Row k = in[1].row(key_row);
    const double decay = std::exp(in[3].row(token)[head]);
    const double beta = in[4].row(token)[head];

    std::vector<Row> memory;
    Row delta = in[roles.values].row(r);
    for (std::int64_t i = 0; i < key_size; ++i) {
      Row& row = memory.emplace_back(state.row(state_row(slots[0], i)));
      for (std::size_t j = 0; j < row.size(); ++j) {
        row[j] *= decay;
        if (node.op == Op::kGatedDeltaRule) delta[j] -= k[i] * row[j];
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

}  // namespace keel::reference
