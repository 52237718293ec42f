#pragma once

#include "formats/model_file.h"

// Weights that are saved as floats of 4 or 8 bits, with their scales in other tensors. Each becomes one
// tensor with the same values, whose blocks are put together as it is read.

namespace keel::formats {

/// From bytes [count, rows, blocks, 16], with two neighbouring codes in each, and exponents [count, rows,
/// blocks].
Result<TensorInfo> join_mxfp4(const TensorInfo& codes, const TensorInfo& exponents);

/// From bytes [rows, columns / 2], with two neighbouring codes in each, and E4M3 scales [rows, columns / 16].
/// The factor of the whole matrix is not applied.
Result<TensorInfo> join_nvfp4(const TensorInfo& codes, const TensorInfo& scales);

/// The rows and the columns that share a scale.
struct ScaledBlock {
  std::int64_t rows = 128;
  std::int64_t columns = 128;
};
/// From a matrix or a stack of them in E4M3, with a scale for each block, each row or each matrix.
Result<TensorInfo> join_fp8(const TensorInfo& codes, const TensorInfo& scales, ScaledBlock block);

}  // namespace keel::formats
