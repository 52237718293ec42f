#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "keel/device/device_types.h"
#include "kernels/gpu/launch.h"

// The layout of matmul weights on a GPU. A panel is kPanelRows rows, interleaved so that neighbouring
// work-items, which take neighbouring rows, read neighbouring words.
//
// A block is a run of 4-byte words, with at most one odd piece of 1 or 2 bytes before or after them. The
// piece at byte n of a block is at byte n * kPanelRows of the panel's block, followed by that of the next
// row. A float type's block is kSlice values. What pads the last block and the last panel is never used.

namespace keel::gpu {

/// The most values in a tensor that a kernel indexes. A matrix in panels may have this many slices, with its
/// padding.
inline constexpr std::int64_t kMostValues = (std::int64_t{1} << 31) - 1;

/// The compiler flags that select the decoder of a weight type in decoders.cl.
std::string decoder_macros(DType dtype);

/// Views a tensor as one matrix that holds all its rows.
inline TensorType as_matrix(const TensorType& type) {
  return {type.dtype, {type.shape.row_count(), type.shape.row_size()}};
}
/// The matrix to store in panels, if the tensor is a matmul's weight and all its uses can read panels.
std::optional<TensorType> panels_for(const StorageRequest& request);
std::size_t buffer_bytes(const StorageRequest& request);
/// Whether a matrix in panels stays within kMostValues.
bool fits_panels(const TensorType& matrix);
std::size_t panel_bytes(const TensorType& matrix);

inline Variant rearranging_kernel() { return {"rearrange"}; }
/// Moves `size` canonical bytes of a matrix, from `begin` on. One operand is the matrix's panels, and the
/// other is where the first of those bytes is. The rows of the latter are `pitch` bytes apart.
Launch rearrange(const Operand& to, const Operand& from, const TensorType& matrix, std::size_t begin,
                 std::size_t size, std::size_t pitch);

}  // namespace keel::gpu
