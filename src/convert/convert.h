#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "convert/importance_matrix.h"
#include "formats/model_file.h"
#include "keel/base/progress.h"
#include "keel/tensor/dtype.h"

namespace keel::models {

struct ConvertOptions {
  /// One of `convert_types()`, for the weight matrices. Without it, every tensor keeps its type.
  std::optional<DType> type;
  std::endian byte_order = std::endian::little;
  ProgressCallback progress;
  int threads = 1;
  const ImportanceMatrix* importance = nullptr;  ///< For the matrices that are quantized. It may be null.
};

/// The types that have an encoder. Smaller blocks come first, and among equal blocks the finer types.
std::vector<DType> convert_types();
/// The name of a file that is converted to this type, such as "Q8_0". For a type that GGUF names only in
/// mixes, it is the medium mix, such as "Q4_K_M".
std::string convert_type_name(DType type);

/// Writes `source` as one GGUF file, which appears complete or not at all and may replace the source.
/// Fails on a weight that is not finite, or that the new type cannot hold. Logs a warning when rows
/// that are not whole blocks fall back to F16, and when quantized weights are quantized again.
Status convert(const formats::ModelFile& source, const std::string& output_path,
               const ConvertOptions& options);

/// What `general.file_type` says, such as "Q4_K_M", or else the type that holds the most values.
std::string file_type_name(const formats::ModelFile& file);

}  // namespace keel::models
