#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "keel/base/status.h"

namespace keel::plan {

inline constexpr std::size_t kScratchAlignment = 64;

/// A scratch buffer that must keep its contents from step `first` to step `last`, inclusive.
struct Lifetime {
  std::size_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

struct ScratchLayout {
  std::vector<std::size_t> offsets;  ///< Multiples of kScratchAlignment.
  std::size_t bytes = 0;
};

/// Places the buffers so that two share bytes only if they are never live in the same step. Fails with
/// kOutOfMemory if the total is beyond any address space.
Result<ScratchLayout> share_scratch(std::span<const Lifetime> buffers);

}  // namespace keel::plan
