#pragma once

#include <cstdint>
#include <string_view>

namespace keel::text {

/// Model files often mistype their markers or fail to name them, so some are known by spelling.
enum class MarkerRole : std::uint8_t {
  kNone,
  kControl,         ///< A control token, whatever the file says.
  kEndsGeneration,  ///< The same, and it ends generation.
};

MarkerRole role_by_spelling(std::string_view spelling);

}  // namespace keel::text
