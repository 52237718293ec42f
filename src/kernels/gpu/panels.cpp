#include "kernels/gpu/panels.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "tensor/traits.h"

namespace keel::gpu {
namespace {

/// A type's block in a panel. cmake/gpu_types.cmake derives the same numbers for CUDA and Vulkan.
struct BlockShape {
  constexpr explicit BlockShape(DType dtype) : BlockShape(traits_of(dtype)) {}
  constexpr explicit BlockShape(const DTypeTraits& type)
      : values(type.info.block_size == 1 ? std::int64_t{kSlice} : type.info.block_size),
        bytes(static_cast<U32>(values / type.info.block_size * type.info.block_bytes)),
        head_bytes(type.fields.begin()->size % 4 == bytes % 4 ? bytes % 4 : 0) {}

  std::int64_t values;
  U32 bytes;
  U32 head_bytes;  ///< The size of the odd piece if it comes first, and otherwise 0.
};

/// Whether a block is whole slices, in words with at most one odd piece of 1 or 2 bytes at either end.
constexpr bool has_panel_layout(DType dtype) {
  const BlockShape block(dtype);
  const U32 odd = block.bytes % 4;
  const bool is_last = (traits_of(dtype).fields.end() - 1)->size % 4 == odd;
  return block.values % kSlice == 0 && odd != 3 && (block.head_bytes == odd || is_last);
}

#define KEEL_DTYPE(name, ...) \
  static_assert(has_panel_layout(DType::k##name), "The block of " #name " does not fit a GPU panel");
#include "tensor/dtypes.def"

std::int64_t padded_rows(const TensorType& matrix) {
  return round_up<std::int64_t>(matrix.shape[0], kPanelRows);
}
std::int64_t padded_row_size(const TensorType& matrix) {
  return round_up<std::int64_t>(matrix.shape[1], kSlice);
}

std::size_t groups_of_blocks(const Arguments& arguments) {
  const Rearrangement& bytes = arguments.bytes;
  const std::size_t blocks =
      std::size_t{bytes.last_row - bytes.first_row} * ceil_div(bytes.row_bytes, bytes.block_bytes) +
      ceil_div(bytes.end, bytes.block_bytes) - bytes.begin / bytes.block_bytes;
  return ceil_div<std::size_t>(blocks, kRearrangedBlocks);
}

}  // namespace

std::string decoder_macros(DType dtype) {
  const BlockShape block(dtype);
  return fmt::format(" -DTYPE_{} -DBLOCK_VALUES={} -DBLOCK_BYTES={} -DHEAD_BYTES={}", info(dtype).name,
                     block.values, block.bytes, block.head_bytes);
}

std::optional<TensorType> panels_for(const StorageRequest& request) {
  const auto uses = [&](Use use) { return std::count(request.uses.begin(), request.uses.end(), use); };
  const TensorType matrix = as_matrix(request.type);
  const int rank = request.type.shape.rank();
  const auto products =
      rank == 2 ? uses({Op::kMatMul, 1}) : uses({Op::kExpertMatMul, 1}) + uses({Op::kHeadMatMul, 1});
  const auto gathers = rank == 2 ? uses({Op::kGatherRows, 0}) : 0;
  const bool suits = request.role == Op::kWeight && (rank == 2 || rank == 3) &&
                     is_weight_type(matrix.dtype) && fits_panels(matrix) && products > 0 &&
                     products + gathers == std::ssize(request.uses);
  return suits ? std::optional(matrix) : std::nullopt;
}

std::size_t buffer_bytes(const StorageRequest& request) {
  const std::optional<TensorType> matrix = panels_for(request);
  return matrix ? panel_bytes(*matrix) : request.type.bytes();
}

bool fits_panels(const TensorType& matrix) {
  return padded_rows(matrix) <= kMostValues && std::cmp_less_equal(matrix.row_bytes(), kMostValues) &&
         padded_rows(matrix) <= kMostValues / (padded_row_size(matrix) / kSlice);
}

std::size_t panel_bytes(const TensorType& matrix) {
  return bytes_of(matrix.dtype, padded_rows(matrix) * padded_row_size(matrix));
}

Launch rearrange(const Operand& to, const Operand& from, const TensorType& matrix, std::size_t begin,
                 std::size_t size, std::size_t pitch) {
  const BlockShape block(matrix.dtype);
  const std::size_t row_bytes = matrix.row_bytes();
  const std::size_t last = begin + size - 1;
  return {rearranging_kernel(),
          groups_of_blocks,
          {to, from},
          {.bytes = {static_cast<U32>(begin / row_bytes), static_cast<U32>(begin % row_bytes),
                     static_cast<U32>(last / row_bytes), static_cast<U32>(last % row_bytes + 1),
                     static_cast<U32>(row_bytes), static_cast<U32>(pitch), block.bytes, block.head_bytes}}};
}

}  // namespace keel::gpu
