#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "keel/base/status.h"
#include "os/files.h"

namespace keel::formats {

/// Streams a float32 matrix into a NumPy .npy file, which appears complete or not at all.
class NpyWriter {
 public:
  static Result<NpyWriter> create(const std::string& path, std::int64_t rows, std::int64_t columns);

  /// Appends the next values, row by row.
  Status write(std::span<const float> values);
  /// Fails unless every value has been written.
  Status commit();

 private:
  NpyWriter(OutputFile file, std::uint64_t count) : file_(std::move(file)), remaining_(count) {}

  OutputFile file_;
  std::uint64_t remaining_;
};

}  // namespace keel::formats
