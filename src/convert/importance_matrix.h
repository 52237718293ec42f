#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "keel/tensor/tensor_type.h"

namespace keel::models {

/// How large the activations are that meet each column of a model's matrices. The quantizer then spends its
/// precision on the columns with the largest. The files are those of llama.cpp's llama-imatrix.
class ImportanceMatrix {
 public:
  /// Reads the GGUF format, or the older one whose files end in ".dat".
  static Result<ImportanceMatrix> read(const std::string& path);
  /// The file appears complete or not at all.
  Status write(const std::string& path) const;

  /// Counts one row of activations for one of a weight's `matrices`.
  void add(const std::string& weight, std::int64_t matrices, std::int64_t matrix, std::span<const float> row);

  /// The mean squares for each column of each matrix of a weight, or none if it has no entry. An expert that
  /// no token has used gets ones. Fails if the entry is for another shape.
  Result<std::vector<float>> of(const std::string& weight, const Shape& shape) const;
  std::size_t size() const { return entries_.size(); }

  std::string file_name;  ///< Without its folder, if it was read.
  std::string dataset;    ///< The name of the text that it was computed from.
  std::uint32_t chunks = 0;
  std::uint32_t chunk_size = 0;

 private:
  struct Entry {
    std::vector<double> squares;  ///< Their sums, for each matrix and column.
    std::vector<double> counts;   ///< For each matrix, or one for all.
  };

  Status read_gguf(const std::string& path);
  Status read_legacy(std::span<const std::byte> bytes);

  std::map<std::string, Entry> entries_;
};

}  // namespace keel::models
