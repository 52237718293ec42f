#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel::wire {

inline constexpr std::size_t kDigestBytes = 32;

Result<std::string> sha256(std::span<const std::byte> bytes);
/// From the system's secure source.
Result<std::string> random_bytes(std::size_t count);
/// The time depends on the sizes alone.
bool equal_in_constant_time(std::string_view a, std::string_view b);
std::string to_hex(std::string_view bytes);

}  // namespace keel::wire
