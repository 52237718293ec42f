#pragma once

#include <cstdint>

namespace keel {

/// How the hidden states of a text's tokens become one vector. The values are GGUF's.
enum class Pooling : std::uint8_t {
  kMean = 1,
  kCls = 2,   ///< The first token's.
  kLast = 3,  ///< The last token's.
};

}  // namespace keel
