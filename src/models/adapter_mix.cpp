#include "models/adapter_mix.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/errors.h"
#include "models/adapter.h"

namespace keel::models {

Result<AdapterMix> AdapterMix::of(std::span<const float> scales, std::span<const Adapter> adapters) {
  if (scales.size() != adapters.size())
    return error(kInvalid, "there are {} scales for the model's {} adapters", scales.size(), adapters.size());
  AdapterMix mix;
  if (std::ranges::equal(scales, adapters, {}, {}, &Adapter::scale)) return mix;
  mix.words[0] = -1;
  for (std::size_t adapter = 0, used = 0; adapter < scales.size(); ++adapter) {
    if (scales[adapter] == 0) continue;
    if (!std::isfinite(scales[adapter]))
      return Status(kInvalid, "an adapter's scale must be a finite number");
    if (used == mix.words.size())
      return error(kInvalid, "a request can choose at most {} adapters", kMostAdapters);
    mix.words[used++] = static_cast<std::int32_t>(adapter + 1);
    mix.words[used++] = std::bit_cast<std::int32_t>(scales[adapter]);
  }
  return mix;
}

float AdapterMix::scale_of(std::size_t adapter, float own_scale) const {
  if (words[0] == 0) return own_scale;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (std::cmp_equal(words[i], adapter + 1)) return std::bit_cast<float>(words[i + 1]);
  }
  return 0;
}

}  // namespace keel::models
