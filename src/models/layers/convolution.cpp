#include "models/layers/convolution.h"

#include <numeric>
#include <utility>

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/layers/columns.h"

namespace keel::models {

Convolution::Convolution(ModelBuilder& b, const std::string& name, std::int64_t channels, std::int64_t taps,
                         std::int64_t dilation)
    : b_(b),
      filters_(b.claim_tensor(name + ".weight", {channels, taps})),
      bias_(b.has(name + ".bias") ? b.weight(name + ".bias", {channels}) : Value()),
      taps_(taps),
      dilation_(dilation) {}

Value Convolution::apply(Value x, const std::string& name) {
  if (!x || filters_ == nullptr) return {};
  GraphBuilder& graph = b_.graph();
  const Shape heads = {b_.shape(x)[1], b_.shape(x)[2]};
  const std::int64_t channels = heads.element_count();
  const std::int64_t first = std::exchange(next_channel_, next_channel_ + channels);
  // The op takes the filters tap by tap. The taps that a dilation skips are zeros.
  const std::int64_t span = (taps_ - 1) * dilation_ + 1;
  const auto by_taps = [=, tensor = *filters_, taps = taps_,
                        dilation = dilation_](std::span<float> values) -> Status {
    KEEL_ASSIGN(const std::vector<float> stored, formats::read_floats(tensor));
    for (std::int64_t i = 0; i < channels * taps; ++i)
      values[i % taps * dilation * channels + i / taps] = stored[first * taps + i];
    return {};
  };
  const Value filters =
      b_.derived_weight(formats::generated(b_.full(name + ".filters"), {span, heads[0], heads[1]}, by_taps));
  const Value state =
      b_.cache(CacheKind::kRecurrent, name + "_state", {DType::kF32, {heads[0], span - 1, heads[1]}});
  const Value convolved =
      b_.named(graph.causal_conv(x, filters, state, b_.input(Input::kStateSlots))[0], name);
  return bias_ ? graph.add(convolved, graph.reshape(graph.slice(bias_, 0, first, channels), heads))
               : convolved;
}

std::int64_t read_conv_taps(Settings& keys, std::string_view key) {
  constexpr std::int64_t kMostTaps = 1 << 12;
  const std::int64_t taps = keys.count_up_to(key, kMostTaps);
  keys.require(taps >= 2, key, "must be at least 2");
  return taps;
}

Value short_conv(ModelBuilder& b, const ShortConvSpec& spec, Value x) {
  const std::int64_t width = b.spec().hidden_size;
  const std::int64_t size =
      std::gcd<std::int64_t>(width, 256);  // The channels are independent, so any heads will do.
  Columns columns(b, b.linear(x, "shortconv.in_proj", 3 * width));
  const Value before = columns.take(width / size, size);
  const Value after = columns.take(width / size, size);
  const Value gated = b.graph().mul(before, columns.take(width / size, size));
  return b.named(
      b.graph().mul(Convolution(b, "shortconv.conv", width, spec.taps).apply(gated, "conv"), after),
      "conv_gated");
}

}  // namespace keel::models
