#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

// What the fuzzers and their seeds share.

namespace keel::test {

/// Between the messages, or the files, of one input. Unlike a length, it survives insertions.
inline constexpr std::string_view kPartSeparator = "\n<#part#>\n";

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

inline std::vector<std::string> parts_of(std::string_view input) {
  std::vector<std::string> parts;
  for (;;) {
    const std::size_t end = input.find(kPartSeparator);
    parts.emplace_back(input.substr(0, end));
    if (end == std::string_view::npos) return parts;
    input.remove_prefix(end + kPartSeparator.size());
  }
}

inline std::string input_of(const std::vector<std::string>& parts) {
  std::string input;
  for (const std::string& part : parts)
    input.append(&part == parts.data() ? "" : kPartSeparator).append(part);
  return input;
}

inline void require(bool holds, std::string_view what) {
  if (holds) return;
  std::fprintf(stderr, "broken: %.*s\n", static_cast<int>(what.size()), what.data());
  std::abort();
}

/// Bad input must be refused with a cause, and never as a fault of Keel's own.
inline bool accepted(const Status& status) {
  require(status.ok() || (status.code() != StatusCode::kInternal && !status.message().empty()),
          status.message());
  return status.ok();
}

/// Reads both ends of each tensor, so that the sanitizers see any that reaches beyond its file.
inline void touch(std::span<const formats::TensorInfo> tensors) {
  for (const formats::TensorInfo& tensor : tensors) {
    const Result<TensorType> type = tensor.type();
    if (!accepted(type.status())) continue;
    for (const std::int64_t row : {std::int64_t{0}, type->shape.row_count() - 1}) {
      const Result<HostBuffer> bytes = formats::read_rows(tensor, row, 1);
      if (!accepted(bytes.status())) continue;
      require(bytes->size() == type->row_bytes(), "a row has its type's size");
      accepted(HostBuffer::copy_of(bytes->bytes()).status());
    }
  }
}

}  // namespace keel::test
