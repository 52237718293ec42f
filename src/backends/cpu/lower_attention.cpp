#include <cmath>

#include "backends/cpu/lowering.h"
#include "base/errors.h"
#include "device/index_errors.h"
#include "graph/mixers.h"

// Attention is computed per segment of the cache, and the segments' results are merged in order. For
// many tokens a thread does both for a block of them. For a few, the threads share the segments and a
// second step merges them. The arithmetic is the same, and so are the bits. A page is a segment, so a page
// table only says where each segment lies.

namespace keel::cpu {
namespace {

using kernels::AttentionRow;
using kernels::kSegmentSlots;
static_assert(kSegmentSlots == kPageSlots);

/// This many tokens are split at any depth.
constexpr std::int64_t kAlwaysSplitTokens = 2;
/// Up to this many are split if the groups alone are too few for the threads. They must be deep enough to be
/// worth it, and their partial results must fit: one for each token and segment.
constexpr std::int64_t kMostSplitTokens = 32;
constexpr std::int64_t kFewestSplitSegments = 4;
constexpr std::int64_t kLeastSplitRoom = 1024;
constexpr std::int64_t kUnitsPerThread = 4;
constexpr std::int64_t kBlockRows = 96;  // Query heads that share a segment while it is in cache.

struct Cache {
  const Buffer* buffer;
  CacheLayout layout;
};

/// What precedes the accumulator in a partial result.
struct alignas(64) PartialSoftmax {
  float max;
  float sum;

  float* accumulator() { return reinterpret_cast<float*>(this + 1); }
};

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t first_segment() const { return begin / kSegmentSlots; }
  std::int64_t segment_count() const {
    return begin < end ? ceil_div(end, kSegmentSlots) - first_segment() : 0;
  }
};

struct Attention {
  const kernels::KernelTable* table;
  Cache keys;
  Cache values;
  Operand queries;
  Operand ranges;
  std::optional<Operand> page_table;
  std::optional<Operand> mask;
  std::int64_t slots;  ///< That the ranges can reach.
  std::int64_t stored_segments;
  std::int64_t groups;
  std::int64_t value_size;
  float scale;
  std::optional<Operand> sinks;
  std::int64_t threads;
  const Buffer* partials = nullptr;  ///< When split: [token][head][segment].

  std::int64_t heads() const { return queries.shape()[1]; }
  std::int64_t group_heads() const { return heads() / groups; }
  std::int64_t most_block_tokens() const { return std::max<std::int64_t>(kBlockRows / group_heads(), 1); }
  std::int64_t live_segments(const Run& run) const {
    return page_table ? page_table->entries(run) : ceil_div(slots, kSegmentSlots);
  }
  /// A page table may list each page for many sequences, but few of them are in a batch that must be split.
  std::int64_t most_split_segments() const {
    return std::min(ceil_div(slots, kSegmentSlots), kAlwaysSplitTokens * stored_segments);
  }
  /// The partial results of each head that a split has room for.
  std::int64_t split_room() const {
    const std::int64_t tokens = std::min(queries.shape()[0], kMostSplitTokens);
    return std::min(tokens * most_split_segments(),
                    std::max(kAlwaysSplitTokens * most_split_segments(), kLeastSplitRoom));
  }
  bool is_split(const Run& run) const {
    const std::int64_t tokens = queries.entries(run);
    const bool lacks_units = tokens <= kMostSplitTokens && groups < kUnitsPerThread * threads &&
                             live_segments(run) >= kFewestSplitSegments;
    return (tokens <= kAlwaysSplitTokens || lacks_units) && tokens * live_segments(run) <= split_room();
  }
  PartialSoftmax& saved_partial(const Run& run, std::int64_t row, std::int64_t segment) const {
    return partial(run.address(*partials), row * live_segments(run) + segment);
  }

  std::size_t partial_bytes() const {
    return sizeof(PartialSoftmax) +
           round_up(bytes_of(DType::kF32, round_up(value_size, 2 * table->lanes)), alignof(PartialSoftmax));
  }
  PartialSoftmax& partial(std::byte* first, std::int64_t index) const {
    return *reinterpret_cast<PartialSoftmax*>(first + static_cast<std::size_t>(index) * partial_bytes());
  }

  Range range(const Run& run, std::int64_t token) const {
    return {ranges.integer(run, token, 0), ranges.integer(run, token, 1)};
  }
  Status check(const Run& run, Range seen) const {
    const std::int64_t limit = page_table ? page_table->entries(run) * kPageSlots : slots;
    return backend::is_valid_range(seen.begin, seen.end, limit)
               ? Status()
               : backend::bad_range(seen.begin, seen.end, limit);
  }

  /// The slots of a segment from the first that the token sees to the last, counted within that segment.
  AttentionRow part_seen(const Run& run, std::int64_t token, Range range, std::int64_t segment) const {
    constexpr std::uint16_t kMinusInfinity = 0xFC00;
    const std::int64_t start = segment * kSegmentSlots;
    std::int64_t begin = std::max(range.begin, start);
    std::int64_t end = std::min(range.end, start + kSegmentSlots);
    const std::uint16_t* biases = mask ? mask->row<std::uint16_t>(run, token) : nullptr;
    if (mask) {
      end = std::min(end, range.begin + mask->row_size());
      while (begin < end && biases[begin - range.begin] == kMinusInfinity) ++begin;
      while (begin < end && biases[end - 1 - range.begin] == kMinusInfinity) --end;
    }
    if (begin >= end) return {};
    return {.begin = static_cast<std::int32_t>(begin - start),
            .end = static_cast<std::int32_t>(end - start),
            .mask = mask ? biases + (begin - range.begin) : nullptr};
  }

  /// Folds a later segment's result into `merged`, whose sum starts at 0.
  void merge(PartialSoftmax& merged, float max, float sum, const float* accumulator) const {
    if (merged.sum == 0) {
      merged = {max, sum};
      std::copy_n(accumulator, value_size, merged.accumulator());
      return;
    }
    const float new_max = std::max(merged.max, max);
    const float old_weight = std::exp(merged.max - new_max);
    const float new_weight = std::exp(max - new_max);
    table->blend(merged.accumulator(), old_weight, accumulator, new_weight, merged.accumulator(), value_size);
    merged = {new_max, merged.sum * old_weight + sum * new_weight};
  }

  void finish(const Run& run, PartialSoftmax& merged, std::int64_t row, const Operand& out) const {
    if (merged.sum == 0) {
      std::fill_n(out.row<float>(run, row), value_size, 0.0F);
      return;
    }
    const float sunk = sinks ? std::exp(sinks->number(run, row % heads()) - merged.max) : 0;
    table->scale(merged.accumulator(), 1 / (merged.sum + sunk), out.row<float>(run, row), value_size);
  }
};

/// A thread's scratch for a block of query rows: the heads of one group, for a run of tokens.
class Block {
 public:
  static std::size_t bytes(const Attention& attention) {
    return kernels::kAttentionScratchBytes +
           capacity(attention) * (2 * attention.partial_bytes() + sizeof(AttentionRow) +
                                  bytes_of(DType::kF32, attention.queries.row_size()));
  }

  Block(const Attention& attention, const Run& run, std::int64_t group, std::byte* scratch)
      : attention_(attention),
        run_(run),
        group_(group),
        kernel_scratch_(scratch),
        merged_(scratch + kernels::kAttentionScratchBytes),
        accumulators_(merged_ + capacity(attention) * attention.partial_bytes()),
        rows_(
            reinterpret_cast<AttentionRow*>(accumulators_ + capacity(attention) * attention.partial_bytes())),
        queries_(reinterpret_cast<float*>(rows_ + capacity(attention))) {}

  /// The row of q, and of the result, for one of the group's heads.
  std::int64_t row_of(std::int64_t token, std::int64_t head) const {
    return token * attention_.heads() + group_ * attention_.group_heads() + head;
  }
  PartialSoftmax& merged(std::int64_t index) const { return attention_.partial(merged_, index); }

  /// Makes `token` the block's token number `position`.
  void load_token(std::int64_t position, std::int64_t token) const {
    const std::int64_t size = attention_.queries.row_size();
    for (std::int64_t head = 0; head < attention_.group_heads(); ++head) {
      const std::int64_t index = position * attention_.group_heads() + head;
      float* query = queries_ + index * size;
      attention_.table->scale(attention_.queries.floats(run_, row_of(token, head), query), attention_.scale,
                              query, size);
      merged(index).sum = 0;
    }
  }

  /// Loads a run of tokens, and sets their ranges. Returns the range that covers them all.
  Result<Range> load(std::int64_t first, std::span<Range> ranges) const {
    constexpr std::int64_t kAhead =
        8;  // The tokens of one head lie too far apart for the hardware's prefetch.
    Range all{attention_.slots, 0};
    for (std::int64_t i = 0; Range & range : ranges) {
      if (i + kAhead < std::ssize(ranges)) attention_.queries.prefetch(run_, row_of(first + i + kAhead, 0));
      range = attention_.range(run_, first + i);
      KEEL_TRY(attention_.check(run_, range));
      all = {std::min(all.begin, range.begin), std::max(all.end, range.end)};
      load_token(i, first + i);
      ++i;
    }
    return all;
  }

  /// Calls `take(index of the row in the block, result)` for each row that sees some of the segment. The
  /// ranges are those of the tokens from `first` on.
  template <class Take>
  Status attend(std::int64_t first, std::span<const Range> ranges, std::int64_t segment, Take take) const {
    const std::int64_t size = attention_.queries.row_size();
    const std::int64_t heads = attention_.group_heads();
    std::int64_t count = 0;
    for (std::int64_t token = 0; token < std::ssize(ranges); ++token) {
      AttentionRow row = attention_.part_seen(run_, first + token, ranges[token], segment);
      for (std::int64_t head = 0; row.begin < row.end && head < heads; ++head) {
        row.query = queries_ + (token * heads + head) * size;
        row.accumulator = attention_.partial(accumulators_, count).accumulator();
        rows_[count++] = row;
      }
    }
    if (count == 0) return {};
    const std::int64_t stored =
        attention_.page_table ? attention_.page_table->integer(run_, segment) : segment;
    if (stored < 0 || stored >= attention_.stored_segments)
      return backend::bad_index(Op::kPagedAttention, stored, attention_.stored_segments);
    const auto of = [&](const Cache& cache, std::int64_t head_size) {
      return kernels::CacheSegment{run_.address(*cache.buffer) + cache.layout.segment_start(stored, group_),
                                   cache.layout.segment().dtype(), head_size};
    };
    attention_.table->attend({of(attention_.keys, size), of(attention_.values, attention_.value_size), rows_,
                              count, kernel_scratch_});
    for (const AttentionRow& row : std::span(rows_, static_cast<std::size_t>(count)))
      take((row.query - queries_) / size, row);
    return {};
  }

 private:
  static std::size_t capacity(const Attention& attention) {
    return static_cast<std::size_t>(attention.most_block_tokens() * attention.group_heads());
  }

  const Attention& attention_;
  const Run& run_;
  std::int64_t group_;
  std::byte* kernel_scratch_;
  std::byte* merged_;
  std::byte* accumulators_;
  AttentionRow* rows_;
  float* queries_;
};

/// A unit is a share of the segments that a block of tokens sees in one group. The tokens of a draft see the
/// same segments, and so read each only once.
void add_split_step(Compiler& compiler, const Attention& attention) {
  const std::int64_t ways = std::min(ceil_div(2 * kUnitsPerThread * attention.threads, attention.groups),
                                     attention.most_split_segments());
  const std::int64_t size = attention.most_block_tokens();
  add_loop(
      compiler, Step::kUnitValues, static_cast<std::int64_t>(Block::bytes(attention) / sizeof(float)),
      [=](const Run& run) {
        return attention.is_split(run)
                   ? ceil_div(attention.queries.entries(run), size) * attention.groups * ways
                   : 0;
      },
      [=](const Run& run, std::int64_t unit, float* scratch) -> Status {
        const std::int64_t first = unit / ways / attention.groups * size;
        const std::int64_t heads = attention.group_heads();
        const Block block(attention, run, unit / ways % attention.groups,
                          reinterpret_cast<std::byte*>(scratch));
        std::array<Range, kMostSplitTokens> room;
        const std::span ranges =
            std::span(room).first(std::min(size, attention.queries.entries(run) - first));
        KEEL_ASSIGN(const Range all, block.load(first, ranges));
        const auto border = [&](std::int64_t way) {
          return all.first_segment() + all.segment_count() * way / ways;
        };
        for (std::int64_t segment = border(unit % ways); segment < border(unit % ways + 1); ++segment) {
          const auto saved = [&](std::int64_t index) -> PartialSoftmax& {
            return attention.saved_partial(run, block.row_of(first + index / heads, index % heads), segment);
          };
          for (std::int64_t index = 0; index < std::ssize(ranges) * heads; ++index) saved(index).sum = 0;
          KEEL_TRY(block.attend(first, ranges, segment, [&](std::int64_t index, const AttentionRow& row) {
            attention.merge(saved(index), row.max, row.sum, row.accumulator);
          }));
        }
        return {};
      });
}

void merge_split_row(const Attention& attention, const Run& run, std::int64_t row, std::byte* scratch,
                     const Operand& out) {
  const Range range = attention.range(run, row / attention.heads());
  PartialSoftmax& merged = attention.partial(scratch, 0);
  merged.sum = 0;
  for (std::int64_t i = 0; i < range.segment_count(); ++i) {
    PartialSoftmax& saved = attention.saved_partial(run, row, range.first_segment() + i);
    if (saved.sum != 0) attention.merge(merged, saved.max, saved.sum, saved.accumulator());
  }
  attention.finish(run, merged, row, out);
}

/// Finishes the attention: a unit is a block of tokens of one group, or after a split a run of rows.
class FinishStep final : public Step {
 public:
  FinishStep(const Attention& attention, const Operand& out) : attention_(attention), out_(out) {}

  std::int64_t units(const Run& run) const override {
    if (attention_.is_split(run)) return ceil_div(out_.rows(run), merged_rows());
    return attention_.groups * ceil_div(out_.entries(run), block_tokens(run));
  }

  Status run(const Run& run, std::int64_t begin, std::int64_t end, std::byte* scratch) const override {
    if (attention_.is_split(run)) {
      for (std::int64_t row = begin * merged_rows(); row < std::min(end * merged_rows(), out_.rows(run));
           ++row) {
        merge_split_row(attention_, run, row, scratch, out_);
      }
      return {};
    }
    const std::int64_t size = block_tokens(run);
    const std::int64_t blocks = ceil_div(out_.entries(run), size);
    for (std::int64_t unit = begin; unit < end; ++unit) {
      // Later tokens see more, and go first so that the phase ends on small units.
      const std::int64_t first = (blocks - 1 - unit % blocks) * size;
      KEEL_TRY(run_block(run, Block(attention_, run, unit / blocks, scratch), first,
                         std::min(size, out_.entries(run) - first)));
    }
    return {};
  }

 private:
  std::int64_t merged_rows() const { return ceil_div(kUnitValues, attention_.value_size); }
  std::int64_t block_tokens(const Run& run) const {
    return std::clamp<std::int64_t>(
        out_.entries(run) * attention_.groups / kUnitsPerThread / attention_.threads, 1,
        attention_.most_block_tokens());
  }

  Status run_block(const Run& run, const Block& block, std::int64_t first, std::int64_t count) const {
    std::array<Range, kBlockRows> room;
    const std::span ranges = std::span(room).first(count);
    KEEL_ASSIGN(const Range all, block.load(first, ranges));
    for (std::int64_t i = 0; i < all.segment_count(); ++i) {
      KEEL_TRY(block.attend(first, ranges, all.first_segment() + i,
                            [&](std::int64_t index, const AttentionRow& row) {
                              attention_.merge(block.merged(index), row.max, row.sum, row.accumulator);
                            }));
    }
    const std::int64_t heads = attention_.group_heads();
    for (std::int64_t index = 0; index < count * heads; ++index) {
      attention_.finish(run, block.merged(index), block.row_of(first + index / heads, index % heads), out_);
    }
    return {};
  }

  Attention attention_;
  Operand out_;
};

/// For keys or values that are not stored in segments: lays them out anew, as F32, in each run.
const Buffer& add_packing(Compiler& compiler, Value value, const CacheLayout& layout) {
  const Operand source = compiler.operand(value);
  const Buffer* packed = &compiler.temporary(layout.bytes());
  const std::int64_t slots = source.shape()[0];
  const std::int64_t groups = source.shape()[1];
  const std::vector<float> zeros(static_cast<std::size_t>(source.row_size()));
  // A unit reads its slots in order, and shares no cache line of keys with another.
  constexpr std::int64_t kRun = 32;
  add_loop(
      compiler, kRun * groups * source.row_size(), source.row_size(),
      [=](const Run& /*run*/) { return ceil_div(slots, kRun); },
      [=](const Run& run, std::int64_t item, float* scratch) {
        for (std::int64_t slot = item * kRun; slot < (item + 1) * kRun; ++slot) {
          for (std::int64_t group = 0; group < groups; ++group) {
            const float* head =
                slot < slots ? source.floats(run, slot * groups + group, scratch) : zeros.data();
            layout.store_head(run.address(*packed), slot, group, reinterpret_cast<const std::byte*>(head));
          }
        }
      });
  return *packed;
}

}  // namespace

void lower_attention(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable& table = compiler.machine().kernels;
  const Shape& value_shape = compiler.graph()[node.inputs[2]].type.shape;
  const auto cache = [&](Value input, Arrangement kind) {
    const TensorType& type = compiler.graph()[input].type;
    const std::optional<Arranged> stored = compiler.arranged(input, kind);
    const CacheLayout layout(kind, {stored ? type.dtype : DType::kF32, type.shape}, table.lanes);
    return Cache{stored ? stored->storage : &add_packing(compiler, input, layout), layout};
  };
  const Cache keys = cache(node.inputs[1], Arrangement::kKeys);
  const Cache values =
      values_start_keys(compiler.graph(), node) ? keys : cache(node.inputs[2], Arrangement::kValues);

  const auto optional = [&](Value input) {
    return input ? std::optional(compiler.operand(input)) : std::nullopt;
  };
  // Each of the two steps declares the buffers that it uses.
  const auto describe = [&] {
    compiler.use(*keys.buffer);
    compiler.use(*values.buffer);
    return Attention{&table,
                     keys,
                     values,
                     compiler.operand(node.inputs[0]),
                     compiler.operand(node.inputs[3]),
                     optional(page_table_of(node)),
                     optional(mask_of(node)),
                     reachable_slots(compiler.graph(), node),
                     ceil_div(value_shape[0], kSegmentSlots),
                     value_shape[1],
                     value_shape[2],
                     node.attributes.scale,
                     optional(sinks_of(node)),
                     compiler.machine().threads};
  };
  Attention split = describe();
  const auto partial_count = checked_mul(split.heads(), split.split_room()).value_or(kMaxElements);
  split.partials = &compiler.temporary(
      checked_mul(split.partial_bytes(), static_cast<std::size_t>(partial_count)).value_or(SIZE_MAX));
  add_split_step(compiler, split);

  Attention finish = describe();
  finish.partials = &compiler.use(*split.partials);
  compiler.add(std::make_unique<FinishStep>(finish, compiler.result(value)), Block::bytes(finish));
}

}  // namespace keel::cpu
