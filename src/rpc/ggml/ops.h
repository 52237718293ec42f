#pragma once

#include <string_view>

#include "rpc/ggml/scope.h"

namespace keel::worker::ggml {

/// By its name in a dialect.
bool is_accepted(std::string_view op);

enum class Masks : std::uint8_t {
  /// Each token sees one run of slots. An input fails with kNotRanges if a mask says otherwise.
  kRanges,
  kAny,
};
inline constexpr StatusCode kNotRanges = StatusCode::kCancelled;

/// As many steps as can be one graph, from `first` on: at least one.
Result<Translation> translate(const Description& description, std::size_t first, Masks masks);

}  // namespace keel::worker::ggml
