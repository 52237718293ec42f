#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

struct Geometry {
  std::int64_t tokens;
  std::int64_t heads;
  std::int64_t groups;
  std::int64_t key_size;
  std::int64_t value_size;
  std::int64_t slots;
  bool has_sinks = false;
  bool values_start_keys = false;  ///< As in MLA.
};

enum class Pattern : std::uint8_t { kCausal, kWindow, kScattered };
constexpr std::array kPatternNames = {"causal", "window", "scattered"};

/// A begin and an end for each token.
std::vector<std::int32_t> make_ranges(const Geometry& geometry, Pattern pattern, Random& random) {
  std::vector<std::int32_t> ranges;
  for (std::int64_t t = 0; t < geometry.tokens; ++t) {
    std::int64_t end = std::max<std::int64_t>(geometry.slots - geometry.tokens + t + (geometry.slots % 2), 1);
    std::int64_t begin =
        pattern == Pattern::kWindow ? std::max<std::int64_t>(end - geometry.slots / 3 - 1, 0) : 0;
    if (pattern == Pattern::kScattered) {
      begin = random.between(0, geometry.slots);
      end = t % 4 == 1 ? begin
                       : random.between(begin, std::min(begin + geometry.slots / 2 + 1, geometry.slots));
    }
    ranges.insert(ranges.end(), {static_cast<std::int32_t>(begin), static_cast<std::int32_t>(end)});
  }
  return ranges;
}

/// A cache that holds NaN in every slot that no token sees.
Value poisoned_cache(ScenarioBuilder& b, const TensorType& type, std::span<const std::int32_t> ranges) {
  Bytes bytes = random_tensor(type, 1, b.random());
  const auto slot_bytes = static_cast<std::int64_t>(type.bytes()) / type.shape[0];
  for (std::int64_t slot = 0; slot < type.shape[0]; ++slot) {
    bool seen = false;
    for (std::size_t i = 0; i < ranges.size(); i += 2)
      seen = seen || (ranges[i] <= slot && slot < ranges[i + 1]);
    if (!seen) std::fill_n(bytes.begin() + slot * slot_bytes, slot_bytes, std::byte{0xFF});
  }
  return b.parameter(Op::kState, type, std::move(bytes));
}

/// Keys or values to store. Those for Q8_0 lie on its grid, so that every device rounds them alike.
Value new_rows(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens, const TensorType& cache) {
  if (!is_quantized(cache.dtype)) return b.activations(tokens, Sizes{cache.shape[1], cache.shape[2]});
  const TensorType type{DType::kF32, {tokens.capacity, cache.shape[1], cache.shape[2]}};
  std::vector<float> values(static_cast<std::size_t>(type.shape.element_count()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int64_t code = i % 31 == 0 ? -127 : b.random().between(-127, 127);
    values[i] = std::ldexp(static_cast<float>(code), -7 - static_cast<int>(i / 32 % 3));
  }
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return b.gather_rows(b.parameter(Op::kWeight, type, {bytes.begin(), bytes.end()}), counting(b, tokens));
}

struct CacheTypes {
  DType keys;
  DType values;
};

/// With plain operands the tokens first store their own keys and values, as in a model.
Value attend(ScenarioBuilder& b, const Geometry& geometry, CacheTypes types, Pattern pattern, Form form) {
  const auto tokens = b.tokens(geometry.tokens);
  const std::vector<std::int32_t> ranges = make_ranges(geometry, pattern, b.random());
  const auto cache = [&](DType dtype, std::int64_t size) {
    const TensorType type{dtype, {geometry.slots, geometry.groups, size}};
    if (form != Form::kPlain) return b.random_parameter(Op::kInput, type, form);
    std::vector<std::int32_t> slots;
    for (std::size_t i = 1; i < ranges.size(); i += 2) slots.push_back(std::max(ranges[i] - 1, 0));
    const Value state = poisoned_cache(b, type, ranges);
    const Value where = b.integers(tokens, slots);
    return b.scatter_rows(state, where, new_rows(b, tokens, type));
  };
  const Value keys = cache(types.keys, geometry.key_size);
  const Value values = geometry.values_start_keys ? b.slice(keys, 2, 0, geometry.value_size)
                                                  : cache(types.values, geometry.value_size);
  const Value queries = b.activations(tokens, Sizes{geometry.heads, geometry.key_size}, form);
  // Sharp enough that a few slots dominate, and results stay near 1.
  const float scale = 3 / std::sqrt(static_cast<float>(geometry.key_size));
  const Value seen = b.integers(tokens, ranges, 2);
  if (!geometry.has_sinks) return b.attention(queries, keys, values, seen, scale);
  const Value sinks = b.random_parameter(Op::kWeight, {DType::kF32, {geometry.heads}}, Form::kPlain, 6);
  return b.attention(queries, keys, values, seen, sinks, scale);
}

/// The geometry's slots are the virtual ones. They lie in shuffled pages of a larger cache, and the last page
/// of the table is the same as the first.
Value attend_to_pages(ScenarioBuilder& b, const Geometry& geometry, DType dtype, Pattern pattern) {
  const auto tokens = b.tokens(geometry.tokens);
  const auto entries = ceil_div<std::int64_t>(geometry.slots, kPageSlots);
  std::vector<std::int32_t> table(static_cast<std::size_t>(entries + 2));
  std::iota(table.begin(), table.end(), 0);
  for (std::size_t i = 1; i < table.size(); ++i)
    std::swap(table[i], table[b.random().between(0, static_cast<std::int64_t>(i) - 1)]);
  const std::int64_t stored_slots = std::ssize(table) * kPageSlots;
  table.resize(table.size() - 2);
  if (table.size() > 2) table.back() = table.front();

  const std::vector<std::int32_t> ranges = make_ranges(geometry, pattern, b.random());
  const auto stored = [&](std::int32_t slot) {
    return table[slot / kPageSlots] * kPageSlots + slot % kPageSlots;
  };
  std::vector<std::int32_t> stored_ranges;
  std::vector<std::int32_t> own_slots;
  for (std::size_t i = 0; i < ranges.size(); i += 2) {
    for (std::int32_t slot = ranges[i]; slot < ranges[i + 1];) {
      const std::int32_t end = std::min(ranges[i + 1], (slot / kPageSlots + 1) * kPageSlots);
      stored_ranges.insert(stored_ranges.end(), {stored(slot), stored(slot) + end - slot});
      slot = end;
    }
    own_slots.push_back(stored(std::max(ranges[i + 1] - 1, 0)));
  }
  const auto cache = [&](std::int64_t size) {
    const TensorType type{dtype, {stored_slots, geometry.groups, size}};
    const Value state = poisoned_cache(b, type, stored_ranges);
    const Value where = b.integers(tokens, own_slots);
    return b.scatter_rows(state, where, new_rows(b, tokens, type));
  };
  const Value keys = cache(geometry.key_size);
  const Value values = cache(geometry.value_size);
  const Value queries = b.activations(tokens, Sizes{geometry.heads, geometry.key_size});
  const Value seen = b.integers(tokens, ranges, 2);
  const std::span<const std::byte> listed = std::as_bytes(std::span(table));
  const Value pages = b.parameter(Op::kInput, {DType::kI32, {entries}}, {listed.begin(), listed.end()});
  const Value sinks = geometry.has_sinks
                          ? b.random_parameter(Op::kWeight, {DType::kF32, {geometry.heads}}, Form::kPlain, 6)
                          : Value();
  return b.paged_attention(queries, keys, values, seen, pages, sinks,
                           3 / std::sqrt(static_cast<float>(geometry.key_size)));
}

/// Each row hides single slots or a long stretch, or all of them. Rows are shorter than the longest range.
Value random_mask(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens, std::int64_t slots) {
  const std::int64_t width = slots - slots / 8;
  const TensorType type{DType::kF32, {tokens.capacity, width}};
  std::vector<float> biases;
  for (std::int64_t t = 0; t < tokens.capacity; ++t) {
    for (std::int64_t i = 0; i < width; ++i) {
      const bool is_hidden = t % 5 == 4 || (t % 2 == 0 && i < width * 3 / 4) || b.random().between(0, 2) == 0;
      biases.push_back(is_hidden ? -INFINITY : static_cast<float>(b.random().between(-4, 4)) / 4);
    }
  }
  const std::span<const std::byte> bytes = std::as_bytes(std::span(biases));
  const Value table = b.parameter(Op::kWeight, type, {bytes.begin(), bytes.end()});
  return b.cast(b.gather_rows(table, counting(b, tokens)), DType::kF16);
}

Value attend_through_mask(ScenarioBuilder& b, const Geometry& geometry, DType dtype, Pattern pattern) {
  const auto tokens = b.tokens(geometry.tokens);
  const std::vector<std::int32_t> ranges = make_ranges(geometry, pattern, b.random());
  const Value keys = poisoned_cache(b, {dtype, {geometry.slots, geometry.groups, geometry.key_size}}, ranges);
  const Value values =
      geometry.values_start_keys
          ? b.slice(keys, 2, 0, geometry.value_size)
          : poisoned_cache(b, {dtype, {geometry.slots, geometry.groups, geometry.value_size}}, ranges);
  const Value queries = b.activations(tokens, Sizes{geometry.heads, geometry.key_size});
  const Value seen = b.integers(tokens, ranges, 2);
  const Value mask = random_mask(b, tokens, geometry.slots);
  const Value sinks = geometry.has_sinks
                          ? b.random_parameter(Op::kWeight, {DType::kF32, {geometry.heads}}, Form::kPlain, 6)
                          : Value();
  return b.masked_attention(queries, keys, values, seen, mask, sinks,
                            3 / std::sqrt(static_cast<float>(geometry.key_size)));
}

/// For paged_attention or masked_attention.
void add_variant(GraphCases& cases, Op op, Geometry g, DType dtype) {
  g.key_size = round_up(g.key_size, info(dtype).block_size);
  g.value_size = round_up(g.value_size, info(dtype).block_size);
  const auto build = op == Op::kPagedAttention ? attend_to_pages : attend_through_mask;
  for (const Pattern pattern : {Pattern::kCausal, Pattern::kWindow, Pattern::kScattered}) {
    cases.push_back(
        {fmt::format("{}/{}/{}{}/{}", to_string(op), info(dtype).name, g.has_sinks ? "sinks/" : "",
                     to_string(Sizes{g.tokens, g.heads, g.groups, g.key_size, g.value_size, g.slots}),
                     kPatternNames.at(static_cast<std::size_t>(pattern))),
         kSumTolerance, [=](ScenarioBuilder& b) { return std::vector{build(b, g, dtype, pattern)}; }});
  }
}

/// One token sees a NaN value that its neighbour must not be touched by.
Value neighbour_of_nan(ScenarioBuilder& b, DType dtype) {
  const auto tokens = b.tokens(3);
  const std::array<std::int32_t, 6> ranges = {0, 5, 0, 6, 0, 5};
  const TensorType type{dtype, {8, 1, 32}};
  const Value keys = b.random_parameter(Op::kState, type);
  const Value values = poisoned_cache(b, type, std::span(ranges).first(2));
  const Value queries = b.activations(tokens, Sizes{2, 32});
  return b.attention(queries, keys, values, b.integers(tokens, ranges, 2), 0.25F);
}

void add_geometry(GraphCases& cases, Geometry g, CacheTypes types) {
  g.key_size = round_up(g.key_size, info(types.keys).block_size);
  g.value_size = round_up(g.value_size, info(types.values).block_size);
  std::string type_names(info(types.keys).name);
  if (types.values != types.keys) type_names += fmt::format("+{}", info(types.values).name);
  for (const Pattern pattern : {Pattern::kCausal, Pattern::kWindow, Pattern::kScattered}) {
    for (const Form form : kForms) {
      if (form != Form::kPlain && pattern != Pattern::kCausal) continue;
      cases.push_back(
          {fmt::format("attention/{}/{}{}/{}/{}", type_names, g.has_sinks ? "sinks/" : "",
                       to_string(Sizes{g.tokens, g.heads, g.groups, g.key_size, g.value_size, g.slots}),
                       kPatternNames.at(static_cast<std::size_t>(pattern)), to_string(form)),
           kSumTolerance,
           [=](ScenarioBuilder& b) { return std::vector{attend(b, g, types, pattern, form)}; }});
    }
  }
}

void add_latent_attention(GraphCases& cases) {
  const auto add = [&](const Geometry& of, DType dtype, Pattern pattern) {
    cases.push_back({fmt::format("attention/{}/latent/{}/{}", info(dtype).name,
                                 to_string(Sizes{of.tokens, of.heads, of.key_size, of.value_size, of.slots}),
                                 kPatternNames[static_cast<std::size_t>(pattern)]),
                     kSumTolerance, [=](ScenarioBuilder& b) {
                       return std::vector{attend(b, of, {dtype, dtype}, pattern, Form::kPlain)};
                     }});
  };
  for (const DType dtype : kCacheTypes) {
    add({1, 5, 1, 576, 512, 290, false, true}, dtype, Pattern::kCausal);
    add({2, 100, 1, 64, 32, 41, false, true}, dtype, Pattern::kWindow);
    add({9, 6, 2, 96, 64, 300, false, true}, dtype, Pattern::kScattered);
  }
  add({7, 3, 1, 27, 21, 70, false, true}, DType::kF16, Pattern::kScattered);
}

}  // namespace

void add_attention_cases(GraphCases& cases) {
  add_latent_attention(cases);
  const std::vector<Geometry> geometries = {
      {0, 2, 1, 8, 8, 5},     {1, 1, 1, 1, 1, 1},      {1, 9, 3, 64, 64, 37}, {1, 4, 1, 32, 32, 777},
      {2, 7, 1, 20, 12, 300}, {2, 2, 2, 128, 80, 257}, {3, 10, 2, 7, 33, 64}, {5, 3, 3, 256, 256, 31},
      {17, 4, 2, 64, 64, 17}, {43, 6, 2, 16, 24, 541}, {4, 101, 1, 8, 8, 11}};
  for (const DType dtype : kCacheTypes) {
    for (const Geometry& geometry : geometries) add_geometry(cases, geometry, {dtype, dtype});
    cases.push_back({fmt::format("attention/{}/neighbour-of-nan", info(dtype).name), kSumTolerance,
                     [=](ScenarioBuilder& b) { return std::vector{neighbour_of_nan(b, dtype)}; }});
  }
  for (const Geometry& geometry :
       {Geometry{1, 4, 2, 64, 64, 600, true}, {5, 3, 1, 7, 33, 9, true}, {43, 6, 2, 64, 24, 300, true}})
    add_geometry(cases, geometry, {DType::kF16, DType::kF16});
  for (const CacheTypes types :
       {CacheTypes{DType::kQ8_0, DType::kF16}, {DType::kF16, DType::kQ8_0}, {DType::kF32, DType::kF16}}) {
    add_geometry(cases, {3, 6, 2, 40, 72, 300}, types);
  }
  for (const Op op : {Op::kPagedAttention, Op::kMaskedAttention}) {
    for (const Geometry& geometry : {Geometry{0, 2, 1, 8, 8, 5},
                                     {1, 1, 1, 1, 1, 1},
                                     {1, 4, 1, 32, 32, 777},
                                     {2, 2, 1, 256, 256, 257},
                                     {3, 3, 1, 7, 33, 512, true},
                                     {43, 4, 2, 16, 24, 531}})
      add_variant(cases, op, geometry, DType::kF16);
    for (const DType dtype : {DType::kF32, DType::kBF16, DType::kQ8_0})
      add_variant(cases, op, {5, 4, 2, 20, 12, 515}, dtype);
  }
  add_variant(cases, Op::kMaskedAttention, {5, 6, 1, 96, 64, 1100, false, true}, DType::kF16);
}

}  // namespace keel::conformance
