#pragma once

#include <vector>

#include "formats/model_file.h"

// Tensors that are made of others as they are read. None of these reads any bytes, and each keeps the name
// of its first operand. A failure names the tensor whose type or shape does not fit.

namespace keel::formats {

/// Tensors of one type and shape, along a new first axis.
Result<TensorInfo> stack(std::vector<TensorInfo> parts);
/// The matrices of a stored tensor [count, rows, columns]: of each, the `part`-th of `parts` equal runs of
/// rows.
Result<std::vector<TensorInfo>> matrices_of(const TensorInfo& tensor, int part = 0, int parts = 1);
/// Of [count, 2n, columns], the even or the odd rows. Of [count, 2n], those columns, as F32.
Result<TensorInfo> every_other(const TensorInfo& tensor, int parity);
/// As F32.
Result<TensorInfo> plus_one(const TensorInfo& tensor);
/// From bytes [count, rows, blocks, 16], with two neighbouring codes in each, and exponents [count, rows,
/// blocks].
Result<TensorInfo> join_mxfp4(const TensorInfo& codes, const TensorInfo& exponents);

}  // namespace keel::formats
