// The single form of matmul, with addition. Stacks, broadcasts and comparisons are not modelled.

#include <algorithm>
#include <array>

#include "cells.h"
#include "state.h"

namespace zdnn_model {
namespace {

struct Matrix {
  std::size_t rows() const { return transposed ? tensor.sticks->dim1 : tensor.sticks->dim2; }
  std::size_t columns() const { return transposed ? tensor.sticks->dim2 : tensor.sticks->dim1; }
  float at(std::size_t row, std::size_t column) const {
    return decode(Cell(tensor, 0, 0, transposed ? column : row, transposed ? row : column).get());
  }

  const Tensor& tensor;
  bool transposed = false;
};

Status check_operands(Matrix a, Matrix b, Matrix bias, Matrix out) {
  for (const Tensor* tensor : {&a.tensor, &b.tensor, &bias.tensor, &out.tensor}) {
    if (const Status sound = check_tensor(*tensor)) return sound;
    if (tensor->sticks->dim4 != 1 || tensor->sticks->dim3 != 1) return misuse(kInvalidShape, "a stack");
    if (tensor == &out.tensor) continue;
    if (!tensor->is_transformed) return misuse(kInvalidState, "an operand that holds nothing");
    if (tensor->buffer == out.tensor.buffer) return misuse(kInvalidBuffer, "a result in place of an operand");
  }
  if (a.columns() == b.rows() && out.rows() == a.rows() && out.columns() == b.columns() && bias.rows() == 1 &&
      bias.columns() == b.columns())
    return kOk;
  return misuse(kInvalidShape, "shapes that do not multiply");
}

/// One page of the result. False if it overflows.
bool multiply_page(Matrix a, Matrix b, Matrix bias, Matrix out, std::size_t top, std::size_t left) {
  const std::size_t rows = std::min<std::size_t>(32, out.rows() - top);
  const std::size_t columns = std::min<std::size_t>(64, out.columns() - left);
  const bool rounds_sums = profile().rounds_sums;
  std::array<std::array<float, 64>, 32> sums{};
  std::array<float, 64> weights{};
  for (std::size_t k = 0; k < a.columns(); ++k) {
    for (std::size_t j = 0; j < columns; ++j) weights[j] = b.at(k, left + j);
    for (std::size_t i = 0; i < rows; ++i) {
      const float x = a.at(top + i, k);
      for (std::size_t j = 0; j < columns; ++j) sums[i][j] += x * weights[j];
      if (!rounds_sums || k % 64 != 63) continue;
      for (float& sum : sums[i]) sum = decode(encode(sum));
    }
  }
  bool in_range = true;
  for (std::size_t i = 0; i < rows; ++i) {
    for (std::size_t j = 0; j < columns; ++j) {
      const std::uint16_t cell = encode(sums[i][j] + bias.at(0, left + j));
      in_range = in_range && !is_ninf(cell);
      Cell(out.tensor, 0, 0, top + i, left + j).set(cell);
    }
  }
  return in_range;
}

Status multiply(Matrix a, Matrix b, const Tensor& bias, std::uint32_t op, Tensor& out) {
  if (op != 0) return misuse(kBadOperation, "an operation that is not modelled");
  if (const Status sound = check_operands(a, b, {bias}, {out})) return sound;
  const Writer writer(out);
  if (const Status alone = writer.status()) return alone;
  bool in_range = true;
  for (std::size_t top = 0; top < a.rows(); top += 32) {
    for (std::size_t left = 0; left < b.columns(); left += 64)
      in_range = multiply_page(a, b, {bias}, {out}, top, left) && in_range;
  }
  out.is_transformed = true;
  return in_range ? kOk : kRangeViolation;
}

}  // namespace

extern "C" Status zdnn_matmul_op(const Tensor* a, const Tensor* b, const Tensor* c, std::uint32_t op,
                                 Tensor* out) {
  if (const Status entry = enter(__func__)) return entry;
  return multiply({*a}, {*b}, *c, op, *out);
}

#ifndef ZDNN_MODEL_1_0
extern "C" Status zdnn_matmul_transpose_op(const Tensor* a, const Tensor* b, const Tensor* c,
                                           bool transpose_a, bool transpose_b, std::uint32_t op,
                                           Tensor* out) {
  if (const Status entry = enter(__func__)) return entry;
  if (!profile().has_format_1) return kUnavailableFunction;
  return multiply({*a, transpose_a}, {*b, transpose_b}, *c, op, *out);
}
#endif

}  // namespace zdnn_model
