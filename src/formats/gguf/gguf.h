#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "formats/metadata.h"

// What GGUF's reader and writer share.

namespace keel::formats {

inline constexpr std::string_view kGgufMagic = "GGUF";
/// The value type that announces an array.
inline constexpr std::uint32_t kGgufArray = 9;

inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr std::string_view kShardIndexKey = "split.no";  ///< From 0.
inline constexpr std::string_view kShardCountKey = "split.count";
inline constexpr std::string_view kShardTensorsKey = "split.tensors.count";

/// `general.alignment`, which must be a power of two, or 32.
Result<std::size_t> gguf_alignment(const Metadata& metadata);

/// Reverses the bytes of each of the packed numbers.
void swap_numbers(ValueType type, std::span<std::byte> numbers);

}  // namespace keel::formats
