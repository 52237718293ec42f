// Sparse attention and its indexer.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

struct Indexer {
  std::int64_t tokens;
  std::int64_t heads;
  std::int64_t size;
  std::int32_t block;
  std::int32_t blocks;
  std::int64_t pages;
};

/// The scores are whole numbers, so every device must choose alike, and break their many ties alike.
Value select(ScenarioBuilder& b, const Indexer& of, DType dtype, bool is_sliced) {
  const auto tokens = b.tokens(of.tokens);
  const auto operand = [&](Op role, TensorType type, Extent extent) {
    const int last = type.shape.rank() - 1;
    type.shape[last] += is_sliced ? 3 : 0;
    const Value whole = whole_numbers(b, role, type, extent);
    return is_sliced ? b.slice(whole, last, 1, of.size) : whole;
  };
  const Value q = operand(Op::kInput, {DType::kF32, {tokens.capacity, of.heads, of.size}}, tokens.extent);
  const Value keys = operand(Op::kState, {dtype, {(of.pages + 1) * kPageSlots / of.block, of.size}}, {});
  std::vector<std::int32_t> ranges;
  for (std::int64_t token = 0; token < of.tokens; ++token) {
    const std::int64_t slots = of.pages * kPageSlots;
    const std::int64_t begin = token % 2 == 0 ? 0 : b.random().between(0, slots / of.block) * of.block;
    const std::int64_t end = token == 0 ? slots - 1 : b.random().between(begin, slots);
    ranges.insert(ranges.end(), {static_cast<std::int32_t>(begin), static_cast<std::int32_t>(end)});
  }
  const Value seen = b.integers(tokens, ranges, 2);
  std::vector<std::int32_t> table(static_cast<std::size_t>(of.pages));
  std::iota(table.rbegin(), table.rend(), 1);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(table));
  const Value page_table = b.parameter(Op::kInput, {DType::kI32, {of.pages}}, {bytes.begin(), bytes.end()});
  return b.select_slots(q, keys, seen, page_table, of.block, of.blocks);
}

struct ListedAttention {
  std::int64_t tokens;
  std::int64_t heads;
  std::int64_t groups;
  std::int64_t key_size;
  std::int64_t value_size;
  std::int64_t listed;
};

/// A list has gaps and repeats, and that of the second token is empty.
Value attend_to_list(ScenarioBuilder& b, const ListedAttention& of, DType dtype, Form form) {
  constexpr std::int64_t kSlots = 150;
  const auto tokens = b.tokens(of.tokens);
  const Value q = b.activations(tokens, Sizes{of.heads, of.key_size}, form);
  const Value keys = b.random_parameter(Op::kState, {dtype, {kSlots, of.groups, of.key_size}}, form);
  const Value values = b.random_parameter(Op::kState, {dtype, {kSlots, of.groups, of.value_size}}, form);
  std::vector<std::int32_t> slots;
  for (std::int64_t i = 0; i < of.tokens * of.listed; ++i) {
    const std::int64_t slot = i / of.listed == 1 ? -1 : b.random().between(-20, kSlots - 1);
    slots.push_back(static_cast<std::int32_t>(std::max<std::int64_t>(slot, -1)));
  }
  return b.sparse_attention(q, keys, values, b.integers(tokens, slots, of.listed),
                            3 / std::sqrt(static_cast<float>(of.key_size)));
}

void add_selections(GraphCases& cases) {
  for (const Indexer& of : std::vector<Indexer>{{0, 1, 3, 2, 1, 1},
                                                {1, 1, 1, 1, 1, 1},
                                                {1, 4, 256, 4, 100, 3},
                                                {5, 6, 17, 4, 500, 2},
                                                {9, 3, 33, 1, 130, 2},
                                                {140, 2, 5, 32, 3, 1}}) {
    for (const DType dtype : {DType::kF32, DType::kF16}) {
      for (const bool is_sliced : {false, true}) {
        cases.push_back(
            {fmt::format("select_slots/{}/{}/{}", info(dtype).name,
                         to_string(Sizes{of.tokens, of.heads, of.size, of.block, of.blocks, of.pages}),
                         to_string(is_sliced ? Form::kSliced : Form::kPlain)),
             kExact, [=](ScenarioBuilder& b) { return std::vector{select(b, of, dtype, is_sliced)}; }});
      }
    }
  }
}

void add_listed_attention(GraphCases& cases, const ListedAttention& of, DType dtype, Form form) {
  cases.push_back(
      {fmt::format("sparse_attention/{}/{}/{}", info(dtype).name,
                   to_string(Sizes{of.tokens, of.heads, of.groups, of.key_size, of.value_size, of.listed}),
                   to_string(form)),
       kSumTolerance, [=](ScenarioBuilder& b) { return std::vector{attend_to_list(b, of, dtype, form)}; }});
}

}  // namespace

void add_sparse_cases(GraphCases& cases) {
  add_selections(cases);
  for (const DType dtype : kCacheTypes) {
    for (const Form form : kForms) {
      add_listed_attention(cases, {1, 16, 2, 256, 256, 131}, dtype, form);
      add_listed_attention(cases, {3, 7, 1, 32, 96, 300}, dtype, form);
      if (!is_quantized(dtype)) add_listed_attention(cases, {5, 3, 3, 17, 35, 9}, dtype, form);
    }
    add_listed_attention(cases, {0, 1, 1, 32, 32, 1}, dtype, Form::kPlain);
  }
}

}  // namespace keel::conformance
