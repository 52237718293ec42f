#include <algorithm>
#include <bit>
#include <cmath>

#include "base/byte_order.h"
#include "rpc/ggml/attention_mask.h"
#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

/// ALiBi's factor on the mask for each head, as [heads, 1, 1].
Value head_slopes(Translator& t, std::int64_t heads, float most_bias) {
  const auto fill = [=](Memory& /*memory*/, std::byte* values) {
    const auto whole = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
    for (std::int64_t head = 0; head < heads; ++head) {
      const float steps =
          head < whole ? static_cast<float>(head + 1) : static_cast<float>(head - whole) + 0.5F;
      store(values + 4 * head, std::exp2(-most_bias * steps / static_cast<float>(whole)));
    }
    return Status();
  };
  return t.scope.input(fmt::format("{} slopes to {}", heads, most_bias),
                       {{DType::kF32, {heads, 1, 1}}, fill, true});
}

/// For scores of these sizes. A mask may have spare rows, and repeats over heads and batches.
Status check_mask(const Layout& mask, const Sizes& scores) {
  return require_that((mask.dtype() == DType::kF16 || mask.dtype() == DType::kF32) &&
                          mask.sizes[0] == scores[0] && mask.sizes[1] >= scores[1] &&
                          scores[2] % mask.sizes[2] == 0 && scores[3] % mask.sizes[3] == 0,
                      "the mask does not fit the scores");
}

/// Adds the mask to scores [batches, heads, tokens, slots]. The step's second parameter is ALiBi's bias.
Result<Value> add_mask(Translator& t, Value scores, Source source) {
  const Shape shape = t.b().type(scores).shape;
  KEEL_TRY(check_mask(source.layout, {shape[3], shape[2], shape[1], shape[0]}));
  source.layout.sizes[1] = shape[2];
  KEEL_ASSIGN(Value mask, t.scope.floats(source, outermost_first(source.layout.sizes)));
  const bool has_slopes = t.step->real(1) > 0;
  if (source.layout.sizes[3] > 1) mask = t.repeated(mask, 0, shape[0]);
  if (source.layout.sizes[2] > 1 || has_slopes) mask = t.repeated(mask, 1, shape[1]);
  if (has_slopes) mask = t.b().mul(mask, head_slopes(t, shape[1], t.step->real(1)));
  return t.b().add(scores, mask);
}

Result<Value> read_sinks(Translator& t, const std::optional<Source>& sinks, std::int64_t heads) {
  if (!sinks) return Value();
  KEEL_TRY(
      require_that(sinks->layout.sizes == Sizes{heads, 1, 1, 1}, "there must be one sink for each head"));
  return t.scope.floats(*sinks, {heads});
}

/// Of scaled scores [batches, heads, tokens, slots]. A head's sink is one more score, whose weight is
/// dropped.
Result<Value> masked_softmax(Translator& t, Value scores, const std::optional<Source>& mask,
                             const std::optional<Source>& sink_source) {
  if (!scores) return scores;
  const Shape shape = t.b().type(scores).shape;
  if (mask) {
    KEEL_ASSIGN(scores, add_mask(t, scores, *mask));
  }
  KEEL_ASSIGN(const Value sinks, read_sinks(t, sink_source, shape[1]));
  if (!sinks) return t.b().softmax(scores);
  const std::int64_t rows = shape.row_count();
  const Value heads = t.indices("heads of " + to_string(shape), rows,
                                [=](std::int64_t row) { return row / shape[2] % shape[1]; });
  const Value column = t.b().gather_rows(t.b().reshape(sinks, {shape[1], 1, 1}), heads);
  const Value weights = t.b().softmax(t.b().concat(t.b().reshape(scores, {rows, 1, shape[3]}), column));
  return t.b().reshape(t.b().cast(t.b().slice(weights, 2, 0, shape[3]), DType::kF32), shape);
}

/// Keys and values as Keel's attention takes them.
struct Caches {
  Value keys;
  Value values;
  Slots place;
};

/// The whole state that keys or values lie in, if it has their heads.
std::optional<std::pair<Value, Slots>> enclosing_cache(Translator& t, const Source& source) {
  const Layout& part = source.layout;
  const Scope::Write* write = t.scope.holder(source);
  if (write == nullptr || !write->is_state || !write->value) return std::nullopt;
  const TensorType type = t.b().type(write->value);
  const std::uint64_t slot_bytes = type.bytes() / type.shape[0];
  const std::uint64_t offset = part.address - write->layout.address;
  const std::uint64_t stride = part.sizes[3] > 1 ? part.strides[3] : 0;
  const bool fits = type == TensorType{part.dtype(), {type.shape[0], part.sizes[2], part.sizes[0]}} &&
                    part.strides[0] == part.block_bytes() && part.strides[1] == slot_bytes &&
                    (part.sizes[2] == 1 || part.strides[2] == type.row_bytes()) && offset % slot_bytes == 0 &&
                    stride % slot_bytes == 0;
  if (!fits) return std::nullopt;
  return std::pair(write->value, Slots{static_cast<std::int64_t>(offset / slot_bytes),
                                       static_cast<std::int64_t>(stride / slot_bytes)});
}

Result<Value> slots_alone(Translator& t, const Source& source) {
  const auto [size, slots, groups, batches] = source.layout.sizes;
  KEEL_ASSIGN(const Value value,
              t.scope.read(reordered(source, {0, 2, 1, 3}), {batches * slots, groups, size}));
  const DType dtype = t.b().type(value).dtype;
  return is_float(dtype) || dtype == DType::kQ8_0 ? value : t.b().cast(value, DType::kF32);
}

/// Whether each value is the start of its key, as in MLA.
bool values_start_keys(const Layout& keys, Layout values) {
  const std::int64_t size = std::exchange(values.sizes[0], keys.sizes[0]);
  return values == keys && size < keys.sizes[0];
}

Result<Caches> read_caches(Translator& t) {
  const auto keys = enclosing_cache(t, t.source(1));
  if (keys && values_start_keys(t.source(1).layout, t.source(2).layout))
    return Caches{keys->first, t.b().slice(keys->first, 2, 0, t.sizes(2)[0]), keys->second};
  const auto values = enclosing_cache(t, t.source(2));
  if (keys && values && keys->second == values->second &&
      t.b().type(keys->first).shape[0] == t.b().type(values->first).shape[0])
    return Caches{keys->first, values->first, keys->second};
  Caches alone{.place = {0, t.sizes(1)[1]}};
  KEEL_ASSIGN(alone.keys, slots_alone(t, t.source(1)));
  KEEL_ASSIGN(alone.values, slots_alone(t, t.source(2)));
  return alone;
}

Result<Value> attend_fused(Translator& t) {
  const auto [size, tokens, heads, batches] = t.sizes(0);
  AttentionMask mask{
      .tokens = tokens, .batches = batches, .slots = t.sizes(1)[1], .sharing = batches / t.sizes(1)[3]};
  if (t.step->sources[3]) {
    KEEL_ASSIGN(mask.biases, t.scope.on_host(t.source(3)));
  }
  if (t.step->sources[5]) {
    KEEL_ASSIGN(mask.rows, t.scope.on_host(t.source(5)));
  }
  KEEL_ASSIGN(const Caches caches, read_caches(t));
  KEEL_TRY(accept_only(t.b().type(caches.keys).shape[0] <= INT32_MAX, "a cache of 2^31 rows"));
  mask.place = caches.place;
  KEEL_ASSIGN(const Value queries,
              t.scope.floats(reordered(t.source(0), {0, 2, 1, 3}), {batches * tokens, heads, size}));
  KEEL_ASSIGN(const Value sinks, read_sinks(t, t.step->sources[4], heads));

  const Assumptions assumes = t.assumptions & kMasksAreRanges;
  const auto fill_ranges = [=](Memory& memory, std::byte* out) {
    return mask.fill_ranges(memory, assumes != 0, out);
  };
  const Value ranges =
      t.scope.input("ranges " + mask.key(),
                    {.type = {DType::kI32, {batches * tokens, 2}}, .fill = fill_ranges, .assumes = assumes});
  const float scale = t.step->real(0);
  if (assumes != 0) {
    return sinks ? t.b().attention(queries, caches.keys, caches.values, ranges, sinks, scale)
                 : t.b().attention(queries, caches.keys, caches.values, ranges, scale);
  }
  const auto fill_biases = [=](Memory& memory, std::byte* out) { return mask.fill_biases(memory, out); };
  const Value biases =
      t.scope.input("biases " + mask.key(), {{DType::kF16, {batches * tokens, mask.slots}}, fill_biases});
  return t.b().masked_attention(queries, caches.keys, caches.values, ranges, biases, sinks, scale);
}

/// Keys or values as F32 [batches * groups, columns, size], with the row that each column stands for. Padding
/// gets the first row, and the mask hides it.
Result<Value> listed_rows(Translator& t, const Source& source) {
  KEEL_ASSIGN(const Layout rows, t.scope.on_host(t.source(5)));
  const auto fill = [=](Memory& memory, std::byte* values) -> Status {
    KEEL_TRY(memory.read(rows, values));
    for (std::byte* at = values; at < values + rows.dense_bytes(); at += 4)
      store(at, std::max(load<std::int32_t>(at), 0));
    return {};
  };
  const Value slots = t.scope.input("listed " + key_of(rows), {{DType::kI32, {rows.count()}}, fill});
  KEEL_ASSIGN(const Value all, slots_alone(t, source));
  const auto [size, unused, groups, caches] = source.layout.sizes;
  const Value listed =
      t.b().reshape(t.b().gather_rows(all, slots), {rows.sizes[1], rows.sizes[0], groups, size});
  return t.b().reshape(t.permuted(listed, {0, 2, 1, 3}), {rows.sizes[1] * groups, rows.sizes[0], size});
}

Result<Value> attend_with_scores(Translator& t) {
  const auto [size, tokens, heads, batches] = t.sizes(0);
  const auto [value_size, slots, groups, stored] = t.sizes(2);
  const bool has_rows = t.step->sources[5].has_value();
  const std::int64_t caches = has_rows ? batches : stored;
  KEEL_ASSIGN(const Value queries, t.scope.floats(t.source(0), {batches * heads, tokens, size}));
  KEEL_ASSIGN(const Value keys, has_rows ? listed_rows(t, t.source(1))
                                         : t.scope.read(t.source(1), {caches * groups, slots, size}));
  KEEL_ASSIGN(const Value values, has_rows
                                      ? listed_rows(t, t.source(2))
                                      : t.scope.floats(t.source(2), {caches * groups, slots, value_size}));
  Value scores =
      batched_product(t, t.b().reshape(queries, {batches, heads, tokens, size}), keys, caches, groups);
  scores = t.b().scale(scores, t.step->real(0));
  if (t.step->real(2) != 0) scores = t.b().soft_cap(scores, t.step->real(2));
  KEEL_ASSIGN(const Value weights, masked_softmax(t, scores, t.step->sources[3], t.step->sources[4]));
  return t.permuted(batched_product(t, weights, t.b().permute(values, {0, 2, 1}), caches, groups),
                    {0, 2, 1, 3});
}

}  // namespace

Result<Value> soft_max(Translator& t) {
  KEEL_TRY(require_that(t.sizes(0) == t.step->result.sizes, "the source and the result differ in shape"));
  KEEL_ASSIGN(const Value scores, t.scope.floats(t.source(0), outermost_first(t.sizes(0))));
  return masked_softmax(t, t.b().scale(scores, t.step->real(0)), t.step->sources[1], t.step->sources[2]);
}

// Parameter 3 asks for sums in F32, which they always are, and 4 only promises that the mask is sparse.
Result<Value> flash_attention(Translator& t) {
  const auto [size, tokens, heads, batches] = t.sizes(0);
  const auto [value_size, slots, groups, caches] = t.sizes(2);
  KEEL_TRY(require_shapes(t.sizes(1) == Sizes{size, slots, groups, caches} && heads % groups == 0 &&
                          batches % caches == 0 &&
                          t.step->result.sizes == Sizes{value_size, heads, tokens, batches}));
  const std::optional<Source>& mask = t.step->sources[3];
  const std::optional<Source>& rows = t.step->sources[5];
  const std::int64_t columns = rows ? rows->layout.sizes[0] : slots;
  KEEL_TRY(require_that(!rows || (mask && caches == 1 && rows->layout.dtype() == DType::kI32 &&
                                  rows->layout.sizes == Sizes{columns, batches, 1, 1}),
                        "its rows need a mask, one cache, and an I32 list for each batch"));
  if (mask) KEEL_TRY(check_mask(mask->layout, {columns, tokens, heads, batches}));
  const bool differs_by_head = mask && (mask->layout.sizes[2] > 1 || t.step->real(1) > 0);
  return differs_by_head || t.step->real(2) != 0 ? attend_with_scores(t) : attend_fused(t);
}

Result<Value> score_keys(Translator& t) {
  const auto [size, heads, tokens, batches] = t.sizes(0);
  const std::int64_t keys = t.sizes(1)[2];
  const std::int64_t masks = t.sizes(3)[3];
  KEEL_TRY(require_shapes(t.sizes(1) == Sizes{size, 1, keys, batches} &&
                          t.sizes(2) == Sizes{heads, tokens, 1, batches} &&
                          t.sizes(3) == Sizes{keys, tokens, 1, masks} && batches % masks == 0 &&
                          t.step->result.sizes == Sizes{keys, tokens, 1, batches}));
  KEEL_ASSIGN(const Value queries, t.scope.floats(t.source(0), {batches, 1, tokens * heads, size}));
  KEEL_ASSIGN(const Value table, t.scope.floats(t.source(1), {batches, keys, size}));
  KEEL_ASSIGN(const Value weights, t.scope.floats(t.source(2), {batches * tokens, heads}));
  KEEL_ASSIGN(Value mask, t.scope.floats(t.source(3), {masks, 1, tokens, keys}));
  if (masks > 1) mask = t.repeated(mask, 0, batches);
  const Value products = t.b().maximum(batched_product(t, queries, table, batches, 1), t.scope.constant(0));
  const Value scores = t.b().weighted_sum(t.b().reshape(products, {batches * tokens, heads, keys}), weights);
  return t.b().add(t.b().reshape(scores, {batches, 1, tokens, keys}), mask);
}

}  // namespace keel::worker::ggml
