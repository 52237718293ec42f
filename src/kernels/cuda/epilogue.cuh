// What follows a product. `mode` is kModeAdd, or the activation with which the first matrix's product gates
// the second's.
#pragma once

#include "kernels/gpu/combine.cl"

DEVICE bool is_gated(const Parameters& p) { return p.args.mode != kModeAdd; }

DEVICE float with_bias(const Parameters& p, U32 matrix, U32 index, float sum) {
  return is_present(p, kBias + matrix) ? sum + start_of<const float>(p, kBias + matrix)[index] : sum;
}

/// Stores (sum + bias) * factor + residual. Does nothing for a row that only pads the matrix.
DEVICE void store_product(const Parameters& p, U32 matrix, U32 expert, U32 use, U32 row, float sum,
                          float gated_sum) {
  const U32 rows = view_at(p, kProduct + matrix).shape[3];
  if (row >= rows) return;
  float value = with_bias(p, matrix, expert * rows + row, sum) * p.args.factor;
  if (is_gated(p))
    value = gated(p.args.mode, value, with_bias(p, 1, expert * rows + row, gated_sum), p.args.slope,
                  p.args.limit);
  if (is_present(p, kResidual)) value += start_of<const float>(p, kResidual)[use * rows + row];
  start_of<float>(p, kProduct + matrix)[use * rows + row] = value;
}

/// An RMS norm is a factor for the whole row, so it can be applied after the product.
DEVICE float norm_factor(const Parameters& p, float squares) {
  if (!is_present(p, kNormWeight)) return 1;
  return 1 / sqrtf(squares / static_cast<float>(p.args.a.shape[3]) + p.args.number);
}
