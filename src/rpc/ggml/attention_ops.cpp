#include <algorithm>
#include <bit>
#include <cmath>

#include "base/byte_order.h"
#include "keel/tensor/dequantize.h"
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
Status check_mask(const Layout& mask, const std::array<std::int64_t, 4>& scores) {
  return require_that((mask.dtype() == DType::kF16 || mask.dtype() == DType::kF32) &&
                          mask.sizes[0] == scores[0] && mask.sizes[1] >= scores[1] &&
                          scores[2] % mask.sizes[2] == 0 && scores[3] % mask.sizes[3] == 0,
                      "the mask does not fit the scores");
}

/// Of scores [batches, heads, tokens, slots]. The step's first parameters are the scale and ALiBi's bias.
Result<Value> masked_softmax(Translator& t, Value scores, const std::optional<Source>& whole_mask) {
  if (!scores) return scores;
  const Shape shape = t.b().type(scores).shape;
  scores = t.b().scale(scores, t.step->real(0));
  if (!whole_mask) return t.b().softmax(scores);
  Source source = *whole_mask;
  KEEL_TRY(check_mask(source.layout, {shape[3], shape[2], shape[1], shape[0]}));
  source.layout.sizes[1] = shape[2];
  KEEL_ASSIGN(Value mask, t.scope.floats(source, outermost_first(source.layout.sizes)));
  const bool has_slopes = t.step->real(1) > 0;
  if (source.layout.sizes[3] > 1) mask = t.repeated(mask, 0, shape[0]);
  if (source.layout.sizes[2] > 1 || has_slopes) mask = t.repeated(mask, 1, shape[1]);
  if (has_slopes) mask = t.b().mul(mask, head_slopes(t, shape[1], t.step->real(1)));
  return t.b().softmax(t.b().add(scores, mask));
}

/// Where each batch's slots are among those of keys and values [slots, groups, size].
struct Slots {
  std::int64_t first = 0;
  std::int64_t stride = 0;

  bool operator==(const Slots&) const = default;
};

/// The whole state that keys or values lie in, if it has their heads.
std::optional<std::pair<Value, Slots>> enclosing_cache(Translator& t, const Layout& part) {
  const Scope::Write* write = t.scope.holder(part.range());
  if (write == nullptr || !write->is_state) return std::nullopt;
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
  KEEL_ASSIGN(const Value value, t.scope.read({source.layout.permuted({0, 2, 1, 3}), source.leaf},
                                              {batches * slots, groups, size}));
  const DType dtype = t.b().type(value).dtype;
  return is_quantized(dtype) && dtype != DType::kQ8_0 ? t.b().cast(value, DType::kF32) : value;
}

/// The run of zeros in a row that has only minus infinity beside it.
Result<std::pair<std::int64_t, std::int64_t>> visible_run(std::span<const float> row) {
  const auto is_seen = [](float bias) { return bias != -INFINITY; };
  const auto begin = std::ranges::find_if(row, is_seen);
  const auto end = std::find_if(begin, row.end(), [](float bias) { return bias != 0; });
  if (std::any_of(end, row.end(), is_seen))
    return Status(kNotRanges, "the mask is not one run for each token");
  return std::pair(begin - row.begin(), end - row.begin());
}

Result<Value> ranges_input(Translator& t, Slots place) {
  std::optional<Layout> mask;
  if (t.step->sources[3]) {
    KEEL_ASSIGN(mask, t.scope.on_host(t.source(3)));
  }
  const std::int64_t tokens = t.sizes(0)[1];
  const std::int64_t batches = t.sizes(0)[3];
  const std::int64_t slots = t.sizes(1)[1];
  const std::int64_t sharing = batches / t.sizes(1)[3];
  const auto fill = [=](Memory& memory, std::byte* ranges) -> Status {
    std::vector<float> biases(slots);
    std::vector<std::byte> bytes(slots * sizeof(float));
    for (std::int64_t i = 0; i < batches * tokens; ++i) {
      if (mask) {
        Layout row = *mask;
        row.address += i % tokens * row.strides[1] + i / tokens % row.sizes[3] * row.strides[3];
        row.sizes = {slots, 1, 1, 1};
        KEEL_TRY(memory.read(row, bytes.data()));
        dequantize(row.dtype(), bytes.data(), biases);
      }
      KEEL_ASSIGN(const auto seen, visible_run(biases));
      const std::int64_t first = place.first + i / tokens / sharing * place.stride;
      store(ranges + 8 * i, static_cast<std::int32_t>(first + seen.first));
      store(ranges + 8 * i + 4, static_cast<std::int32_t>(first + seen.second));
    }
    return {};
  };
  const std::string key = fmt::format("ranges {} {} {} {} {} {} {}", tokens, batches, slots, sharing,
                                      place.first, place.stride, mask ? key_of(*mask) : "");
  return t.scope.input(key, {{DType::kI32, {batches * tokens, 2}}, fill});
}

Result<Value> attend_to_ranges(Translator& t) {
  const auto [size, tokens, heads, batches] = t.sizes(0);
  auto keys = enclosing_cache(t, t.source(1).layout);
  auto values = enclosing_cache(t, t.source(2).layout);
  if (!keys || !values || keys->second != values->second ||
      t.b().type(keys->first).shape[0] != t.b().type(values->first).shape[0]) {
    keys = values = std::pair(Value(), Slots{0, t.sizes(1)[1]});
    KEEL_ASSIGN(keys->first, slots_alone(t, t.source(1)));
    KEEL_ASSIGN(values->first, slots_alone(t, t.source(2)));
  }
  KEEL_ASSIGN(const Value ranges, ranges_input(t, keys->second));
  const Source by_token{t.source(0).layout.permuted({0, 2, 1, 3}), t.source(0).leaf};
  KEEL_ASSIGN(const Value queries, t.scope.floats(by_token, {batches * tokens, heads, size}));
  return t.b().attention(queries, keys->first, values->first, ranges, t.step->real(0));
}

Result<Value> attend_with_scores(Translator& t) {
  const auto [size, tokens, heads, batches] = t.sizes(0);
  const auto [value_size, slots, groups, caches] = t.sizes(2);
  KEEL_ASSIGN(const Value queries, t.scope.floats(t.source(0), {batches * heads, tokens, size}));
  KEEL_ASSIGN(const Value keys, t.scope.read(t.source(1), {caches * groups, slots, size}));
  KEEL_ASSIGN(const Value values, t.scope.floats(t.source(2), {caches * groups, slots, value_size}));
  const Value scores =
      batched_product(t, t.b().reshape(queries, {batches, heads, tokens, size}), keys, caches, groups);
  KEEL_ASSIGN(const Value weights, masked_softmax(t, scores, t.step->sources[3]));
  const Value mixes = batched_product(t, weights, t.b().permute(values, {0, 2, 1}), caches, groups);
  return t.b().cast(t.b().permute(mixes, {0, 2, 1, 3}), DType::kF32);
}

}  // namespace

Result<Value> soft_max(Translator& t) {
  KEEL_TRY(accept_only(!t.step->sources[2], "attention sinks"));
  KEEL_TRY(require_that(t.sizes(0) == t.step->result.sizes, "the source and the result differ in shape"));
  KEEL_ASSIGN(const Value scores, t.scope.floats(t.source(0), outermost_first(t.sizes(0))));
  return masked_softmax(t, scores, t.step->sources[1]);
}

Result<Value> flash_attention(Translator& t) {
  KEEL_TRY(accept_only(!t.step->sources[4], "attention sinks"));
  KEEL_TRY(accept_only(t.step->real(2) == 0, "a soft cap on attention"));
  const auto [size, tokens, heads, batches] = t.sizes(0);
  const auto [value_size, slots, groups, caches] = t.sizes(2);
  KEEL_TRY(require_that(t.sizes(1) == std::array{size, slots, groups, caches} && heads % groups == 0 &&
                            batches % caches == 0 &&
                            t.step->result.sizes == std::array{value_size, heads, tokens, batches},
                        "the shapes do not match"));
  const std::optional<Source>& mask = t.step->sources[3];
  if (mask) KEEL_TRY(check_mask(mask->layout, {slots, tokens, heads, batches}));
  const bool differs_by_head = mask && (mask->layout.sizes[2] > 1 || t.step->real(1) > 0);
  return t.masks == Masks::kRanges && !differs_by_head ? attend_to_ranges(t) : attend_with_scores(t);
}

}  // namespace keel::worker::ggml
