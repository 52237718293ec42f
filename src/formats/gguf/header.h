#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace keel::formats {

/// All that precedes the tensor data of one GGUF file.
struct GgufHeader {
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{256} << 20;
  static constexpr std::uint64_t kMaxKeys = 1 << 16;
  static constexpr std::uint64_t kMaxTensors = 1 << 20;

  std::uint32_t version = 0;
  std::endian byte_order = std::endian::little;
  Metadata metadata;
  std::vector<TensorInfo> tensors;     ///< Without their stored bytes.
  std::vector<std::uint64_t> offsets;  ///< Of each tensor, from the start of the data.
  std::uint64_t size = 0;              ///< Without the padding.
  bool has_all_metadata = false;
  bool ran_out = false;  ///< Parsing failed because the bytes ended.
};

/// Parses the start of the file `name`. After a failure, `header` holds all that came before it.
Status parse_gguf_header(std::span<const std::byte> bytes, std::string_view name, GgufHeader& header);

/// The failure for a GGUF file of `size` bytes that `what` does not fit into.
Status truncated_gguf(std::string_view name, std::uint64_t size, std::string_view what);

}  // namespace keel::formats
