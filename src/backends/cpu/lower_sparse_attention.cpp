// Sparse attention and its indexer. Both read single rows from all over a cache, so their caches keep the
// canonical layout.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/lowering.h"
#include "device/index_errors.h"
#include "graph/mixers.h"

namespace keel::cpu {
namespace {

using kernels::kListedHeads;

/// The rows in one call of a kernel. They stay in the L1 cache while it passes over them.
constexpr std::int64_t kChunkRows = 64;

/// Rows of a cache, as the kernels take them.
class RowList {
 public:
  /// `scratch` has room for kChunkRows rows, in case they must be decoded.
  RowList(const Run& run, const Operand& cache, float* scratch)
      : run_(run),
        cache_(cache),
        scratch_(scratch),
        is_f16_(cache.dtype() == DType::kF16 && cache.has_dense_rows()) {}

  /// The work for up to kChunkRows rows, of which `row_of(i)` gives the numbers. It lacks the heads.
  template <class RowOf>
  kernels::ListedRows list(std::int64_t count, RowOf row_of) {
    count = std::min(count, kChunkRows);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t row = row_of(i);
      rows_[i] = is_f16_ ? cache_.row(run_, row)
                         : reinterpret_cast<const std::byte*>(
                               cache_.floats(run_, row, scratch_ + i * cache_.row_size()));
    }
    return {.rows = rows_.data(), .count = count, .is_f16 = is_f16_, .size = cache_.row_size()};
  }

 private:
  const Run& run_;
  const Operand& cache_;
  float* scratch_;
  bool is_f16_;
  std::array<const std::byte*, kChunkRows> rows_{};
};

kernels::ListedRows for_heads(kernels::ListedRows work, std::int64_t heads, float* vectors, float* numbers,
                              std::int64_t stride) {
  work.heads = std::min(heads, kListedHeads);
  work.vectors = vectors;
  work.numbers = numbers;
  work.stride = stride;
  return work;
}

struct Selection {
  const kernels::KernelTable* table;
  Operand queries;
  Operand keys;
  Operand ranges;
  Operand page_table;
  Operand out;
  std::int64_t block;
  std::int64_t wanted_blocks;

  std::int64_t heads() const { return queries.shape()[1]; }
  std::int64_t most_blocks() const {
    return std::min(keys.shape()[0], page_table.shape()[0] * kPageSlots / block);
  }
  /// The scores, a copy of them, the queries, and decoded keys.
  std::int64_t scratch_floats() const { return 2 * most_blocks() + (heads() + kChunkRows) * keys.row_size(); }

  std::int64_t stored_slot(const Run& run, std::int64_t slot) const {
    return page_table.integer(run, slot / kPageSlots) * kPageSlots + slot % kPageSlots;
  }

  Status check(const Run& run, std::int64_t begin, std::int64_t end) const {
    const std::int64_t limit = page_table.entries(run) * kPageSlots;
    if (!backend::is_valid_block_range(begin, end, limit, block, keys.shape()[0]))
      return backend::bad_range(begin, end, limit);
    const std::int64_t pages = keys.shape()[0] * block / kPageSlots;
    for (std::int64_t entry = begin / kPageSlots; begin < end && entry * kPageSlots < end; ++entry) {
      const std::int64_t page = page_table.integer(run, entry);
      if (page < 0 || page >= pages) return backend::bad_index(Op::kSelectSlots, page, pages);
    }
    return {};
  }

  void score(const Run& run, std::int64_t token, std::int64_t begin, std::span<float> scores,
             float* scratch) const {
    const std::int64_t size = keys.row_size();
    for (std::int64_t head = 0; head < heads(); ++head)
      queries.copy_row(run, token * heads() + head, reinterpret_cast<std::byte*>(scratch + head * size));
    RowList rows(run, keys, scratch + heads() * size);
    std::ranges::fill(scores, 0.0F);
    for (std::int64_t first = 0; first < std::ssize(scores); first += kChunkRows) {
      const kernels::ListedRows chunk = rows.list(std::ssize(scores) - first, [&](std::int64_t i) {
        return stored_slot(run, begin + (first + i) * block) / block;
      });
      for (std::int64_t head = 0; head < heads(); head += kListedHeads) {
        std::array<float, kListedHeads * kChunkRows> products;
        const kernels::ListedRows work =
            for_heads(chunk, heads() - head, scratch + head * size, products.data(), kChunkRows);
        table->dot_rows(work);
        for (const float* each = products.data(); each < products.data() + work.heads * kChunkRows;
             each += kChunkRows) {
          for (std::int64_t i = 0; i < chunk.count; ++i) scores[first + i] += each[i] > 0 ? each[i] : 0;
        }
      }
    }
  }

  Status select(const Run& run, std::int64_t token, float* scratch) const {
    const std::int64_t begin = ranges.integer(run, token, 0);
    const std::int64_t end = ranges.integer(run, token, 1);
    KEEL_TRY(check(run, begin, end));
    auto* next = out.row<std::int32_t>(run, token);
    std::fill_n(next, out.row_size(), -1);
    const auto take = [&](std::int64_t slot, std::int64_t count) {
      if (count > 0) std::iota(next, next + count, static_cast<std::int32_t>(stored_slot(run, slot)));
      next += count;
    };

    const std::int64_t blocks = (end - begin) / block;
    if (blocks <= wanted_blocks) {
      for (std::int64_t i = 0; i < blocks; ++i) take(begin + i * block, block);
    } else {
      const std::span scores(scratch, blocks);
      float* ranked = scratch + blocks;
      score(run, token, begin, scores, ranked + blocks);
      std::ranges::copy(scores, ranked);
      std::nth_element(ranked, ranked + wanted_blocks - 1, ranked + blocks, std::greater());
      const float lowest = ranked[wanted_blocks - 1];
      std::int64_t ties = std::count(ranked, ranked + wanted_blocks, lowest);
      for (std::int64_t i = 0; i < blocks; ++i) {
        if (scores[i] > lowest || (scores[i] == lowest && ties-- > 0)) take(begin + i * block, block);
      }
    }
    take(begin + blocks * block, (end - begin) % block);
    return {};
  }
};

/// A unit is one token's *tile*: up to kListedHeads heads that share their keys.
struct SparseAttention {
  const kernels::KernelTable* table;
  Operand queries;
  Operand keys;
  Operand values;
  Operand slots;
  Operand out;
  float scale;

  std::int64_t groups() const { return keys.shape()[1]; }
  std::int64_t group_heads() const { return queries.shape()[1] / groups(); }
  std::int64_t group_tiles() const { return ceil_div(group_heads(), kListedHeads); }
  /// The slots, their weights, the queries, and decoded rows.
  std::int64_t scratch_floats() const {
    return (1 + kListedHeads) * slots.row_size() + kListedHeads * keys.row_size() +
           kChunkRows * std::max(keys.row_size(), values.row_size());
  }

  /// Copies the token's slots that are not -1, and returns their number.
  Result<std::int64_t> load_slots(const Run& run, std::int64_t token, std::int32_t* listed) const {
    slots.copy_row(run, token, reinterpret_cast<std::byte*>(listed));
    const std::span seen(listed, std::remove(listed, listed + slots.row_size(), -1));
    const std::int64_t limit = keys.shape()[0];
    const auto bad = std::ranges::find_if(seen, [=](std::int32_t slot) { return slot < 0 || slot >= limit; });
    if (bad != seen.end()) return backend::bad_index(Op::kSparseAttention, *bad, limit);
    return std::ssize(seen);
  }

  void softmax(float* scores, std::int64_t count) const {
    table->exp_below(scores, *std::max_element(scores, scores + count), scores, count);
    table->scale(scores, 1 / std::accumulate(scores, scores + count, 0.0F), scores, count);
  }

  Status attend(const Run& run, std::int64_t unit, float* scratch) const {
    const std::int64_t token = unit / group_tiles() / groups();
    const std::int64_t group = unit / group_tiles() % groups();
    const std::int64_t first_head = unit % group_tiles() * kListedHeads;
    const std::int64_t heads = std::min(kListedHeads, group_heads() - first_head);
    const std::int64_t first_row = (token * groups() + group) * group_heads() + first_head;
    auto* result = out.row<float>(run, first_row);
    std::fill_n(result, heads * out.row_size(), 0.0F);

    auto* listed = reinterpret_cast<std::int32_t*>(scratch);
    KEEL_ASSIGN(const std::int64_t count, load_slots(run, token, listed));
    if (count == 0) return {};
    float* weights = scratch + count;
    float* scaled = weights + heads * count;
    const std::int64_t size = keys.row_size();
    for (std::int64_t head = 0; head < heads; ++head) {
      float* query = scaled + head * size;
      table->scale(queries.floats(run, first_row + head, query), scale, query, size);
    }
    const auto pass_over = [&](const Operand& cache, auto kernel, float* vectors) {
      RowList rows(run, cache, scaled + heads * size);
      for (std::int64_t first = 0; first < count; first += kChunkRows) {
        const auto row_of = [&](std::int64_t i) { return listed[first + i] * groups() + group; };
        kernel(for_heads(rows.list(count - first, row_of), heads, vectors, weights + first, count));
      }
    };
    pass_over(keys, table->dot_rows, scaled);
    for (std::int64_t head = 0; head < heads; ++head) softmax(weights + head * count, count);
    pass_over(values, table->add_rows, result);
    return {};
  }
};

}  // namespace

void lower_select_slots(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const Selection selection{&compiler.machine().kernels,
                            compiler.operand(node.inputs[0]),
                            compiler.operand(node.inputs[1]),
                            compiler.operand(node.inputs[2]),
                            compiler.operand(node.inputs[3]),
                            compiler.result(value),
                            node.attributes.count,
                            selected_blocks(node)};
  add_loop(
      compiler, Step::kUnitValues, selection.scratch_floats(),
      [=](const Run& run) { return selection.out.entries(run); },
      [=](const Run& run, std::int64_t token, float* scratch) {
        return selection.select(run, token, scratch);
      });
}

void lower_sparse_attention(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const SparseAttention attention{&compiler.machine().kernels,
                                  compiler.operand(node.inputs[0]),
                                  compiler.operand(node.inputs[1]),
                                  compiler.operand(node.inputs[2]),
                                  compiler.operand(node.inputs[3]),
                                  compiler.result(value),
                                  node.attributes.scale};
  add_loop(
      compiler, Step::kUnitValues, attention.scratch_floats(),
      [=](const Run& run) {
        return attention.out.entries(run) * attention.groups() * attention.group_tiles();
      },
      [=](const Run& run, std::int64_t unit, float* scratch) {
        return attention.attend(run, unit, scratch);
      });
}

}  // namespace keel::cpu
