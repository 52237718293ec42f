#pragma once

#include <vector>

#include "formats/model_file.h"

// Tensors that are made of others as they are read. Only `read_floats` reads any bytes, and each keeps the
// name of its first operand. A failure names the tensor whose type or shape does not fit.

namespace keel::formats {

/// Writes `count` canonical rows, from row `first` on.
using FillRows = std::function<Status(std::int64_t first, std::int64_t count, std::byte* out)>;
/// A tensor with the name and the labels of `source`.
TensorInfo assembled(const TensorInfo& source, const TensorType& type, FillRows fill);
/// The failure for a tensor whose type or shape does not fit.
Status misfit(const TensorInfo& tensor);

/// Tensors of one type and shape, along a new first axis.
Result<TensorInfo> stack(std::vector<TensorInfo> parts);
/// The matrices of a tensor [count, rows, columns]: of each, the `part`-th of `parts` equal runs of
/// rows.
Result<std::vector<TensorInfo>> matrices_of(const TensorInfo& tensor, int part = 0, int parts = 1);
/// Of [count, 2n, columns], the even or the odd rows. Of [count, 2n], those columns, as F32.
Result<TensorInfo> every_other(const TensorInfo& tensor, int parity);
/// A function of each value, as F32.
Result<TensorInfo> each_value(const TensorInfo& tensor, const std::function<float(float)>& function);

/// A small F32 tensor, all of whose values `fill` sets. They start as zeros.
Result<TensorInfo> generated(const std::string& name, const Shape& shape,
                             std::function<Status(std::span<float> values)> fill);
/// All values of a tensor.
Result<std::vector<float>> read_floats(const TensorInfo& tensor);

/// Matrices of one type and width, one below the other.
Result<TensorInfo> concatenate(std::vector<TensorInfo> parts);
/// The transpose of a matrix. A block type becomes F16.
Result<TensorInfo> transposed(const TensorInfo& matrix);

/// Positions [first, first + size) of an axis.
struct Run {
  std::int64_t first = 0;
  std::int64_t size = 0;
};
/// These runs of a matrix's rows, one after another. They must lie within it.
Result<TensorInfo> pick_rows(const TensorInfo& tensor, std::vector<Run> runs);
/// The same for the last axis of a tensor. The runs must be whole blocks.
Result<TensorInfo> pick_columns(const TensorInfo& tensor, std::vector<Run> runs);

}  // namespace keel::formats
