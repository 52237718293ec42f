#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "keel/base/status.h"

namespace keel::models {

struct Adapter;

/// The scale of each of a model's adapters for one sequence. It is plain data of a fixed size, so that it can
/// travel with each token. A mix that is all zeros stands for the adapters' own scales.
struct AdapterMix {
  static constexpr std::size_t kMostAdapters = 8;  ///< That one mix can apply.

  /// Takes a scale for each adapter. Equal scales always give an equal mix.
  static Result<AdapterMix> of(std::span<const float> scales, std::span<const Adapter> adapters);
  float scale_of(std::size_t adapter, float own_scale) const;
  bool operator==(const AdapterMix&) const = default;

  /// The number of an adapter plus 1, and then the bits of its scale, for each that applies. If none does,
  /// the first is -1.
  std::array<std::int32_t, 2 * kMostAdapters> words{};
};

}  // namespace keel::models
