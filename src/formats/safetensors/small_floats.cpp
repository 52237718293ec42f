#include "formats/safetensors/small_floats.h"

#include <algorithm>

#include "base/byte_order.h"
#include "base/checked.h"
#include "formats/assembled.h"
#include "formats/safetensors/safetensors.h"
#include "tensor/codebooks.h"
#include "tensor/half.h"

namespace keel::formats {
namespace {

bool is_e4m3(const TensorInfo& tensor) { return dtype_from_id(tensor.type_id) == DType::kF8_E4M3; }

/// The `index`-th of the codes that are saved two to a byte.
std::byte nibble_at(const std::byte* codes, std::size_t index) {
  return codes[index / 2] >> (index % 2 * 4) & std::byte{15};
}

/// Moves the first half of `Count` codes to the low nibbles of bytes, and the second half to the high ones.
template <std::size_t Count>
std::byte* put_nibbles(const std::byte* codes, std::byte* out) {
  for (std::size_t i = 0; i < Count / 2; ++i)
    *out++ = nibble_at(codes, i) | nibble_at(codes, i + Count / 2) << 4;
  return out;
}

/// Makes prefetching the tensor's rows fetch the same share of these parts.
TensorInfo prefetching(TensorInfo tensor, std::vector<TensorInfo> parts) {
  tensor.stored.prefetch = [rows = tensor.shape.row_count(), parts = std::move(parts)](std::int64_t first,
                                                                                       std::int64_t count) {
    for (const TensorInfo& part : parts) {
      const std::int64_t each = part.shape.row_count() / rows;
      prefetch_rows(part, first * each, count * each);
    }
  };
  return tensor;
}

}  // namespace

Result<TensorInfo> join_mxfp4(const TensorInfo& codes, const TensorInfo& exponents) {
  constexpr std::size_t kCodeBytes = 16;
  const Shape& blocks = exponents.shape;
  if (exponents.type_id != kByteType || blocks.rank() != 3) return misfit(exponents);
  if (codes.type_id != kByteType || codes.shape != Shape{blocks[0], blocks[1], blocks[2], kCodeBytes})
    return misfit(codes);
  const auto fill = [=, pairs = codes.stored.bytes, scales = exponents.stored.bytes](
                        std::int64_t first, std::int64_t count, std::byte* out) {
    const auto begin = static_cast<std::size_t>(first * blocks[2]);
    const auto size = static_cast<std::size_t>(count * blocks[2]);
    for (std::size_t block = begin; block < begin + size; ++block) {
      *out++ = scales.data()[block];
      out = put_nibbles<32>(pairs.data() + block * kCodeBytes, out);
    }
    pairs.slice(begin * kCodeBytes, size * kCodeBytes).evict();
    return Status();
  };
  return prefetching(assembled(codes, {DType::kMXFP4, {blocks[0], blocks[1], 32 * blocks[2]}}, fill),
                     {codes, exponents});
}

Result<TensorInfo> join_nvfp4(const TensorInfo& codes, const TensorInfo& scales) {
  if (!is_e4m3(scales) || scales.shape.rank() != 2) return misfit(scales);
  const std::int64_t groups = scales.shape[1];
  if (codes.type_id != kByteType || codes.shape != Shape{scales.shape[0], 8 * groups}) return misfit(codes);
  // BF16 holds any code times its scale, for rows that are not whole blocks.
  const TensorType type{groups % 4 == 0 ? DType::kNVFP4 : DType::kBF16, {scales.shape[0], 16 * groups}};
  const auto fill = [=, pairs = codes.stored.bytes, factors = scales.stored.bytes](
                        std::int64_t first, std::int64_t count, std::byte* out) {
    const auto begin = static_cast<std::size_t>(first * groups);
    const auto size = static_cast<std::size_t>(count * groups);
    for (std::size_t group = begin; group < begin + size; ++group) {
      const std::byte* in = pairs.data() + 8 * group;
      if (type.dtype == DType::kNVFP4) {
        if (group % 4 == 0) out = std::copy_n(factors.data() + group, 4, out);
        out = put_nibbles<16>(in, out);
        continue;
      }
      const float scale = e4m3_to_f32(static_cast<std::uint8_t>(factors.data()[group])) / 2;
      for (std::size_t i = 0; i < 16; ++i, out += 2)
        store(out, f32_to_bf16(scale * static_cast<float>(kMxfp4Values[static_cast<int>(nibble_at(in, i))])));
    }
    pairs.slice(8 * begin, 8 * size).evict();
    factors.slice(begin, size).evict();
    return Status();
  };
  return prefetching(assembled(codes, type, fill), {codes, scales});
}

Result<TensorInfo> join_fp8(const TensorInfo& codes, const TensorInfo& scales, ScaledBlock block) {
  constexpr std::int64_t kRun = 64;
  if (!is_e4m3(codes) || codes.shape.rank() < 2 || codes.shape.rank() > 3) return misfit(codes);
  if (!is_float(dtype_from_id(scales.type_id).value_or(DType::kI32))) return misfit(scales);
  const std::int64_t height = codes.shape[codes.shape.rank() - 2];
  const std::int64_t width = codes.shape.row_size();
  const std::int64_t matrices = codes.shape.row_count() / height;
  const std::int64_t given = scales.shape.element_count();
  if (given == 1) block = {codes.shape.row_count(), width};
  if (given == matrices) block = {height, width};
  if (given == matrices * height &&
      (scales.shape.row_size() == 1 || scales.shape.rank() < codes.shape.rank()))
    block = {1, width};
  const std::int64_t across = ceil_div(width, block.columns);
  const std::int64_t down = ceil_div(height, block.rows);
  if (given != 1 && given != matrices * down * across) return misfit(scales);
  // The same number of blocks may lie the other way round.
  const bool has_grid = down > 1 && across > 1 && scales.shape.rank() == codes.shape.rank();
  if (has_grid && scales.shape.row_size() != across) return misfit(scales);

  // The scales are read as one long column, so that a few rows need only their own.
  TensorInfo listed = scales;
  listed.shape = {given, 1};
  const bool has_runs = width % kRun == 0 && block.columns % kRun == 0;
  const auto fill = [=, bytes = codes.stored.bytes](std::int64_t first, std::int64_t count,
                                                    std::byte* out) -> Status {
    const auto start_of = [&](std::int64_t row) {
      return given == 1 ? 0 : (row / height * down + row % height / block.rows) * across;
    };
    if (count == 0) return {};
    const std::int64_t skipped = start_of(first);
    KEEL_ASSIGN(const TensorInfo wanted,
                pick_rows(listed, {{skipped, start_of(first + count - 1) + across - skipped}}));
    KEEL_ASSIGN(const std::vector<float> factors, read_floats(wanted));
    for (std::int64_t row = first; row < first + count; ++row) {
      const std::byte* in = bytes.data() + row * width;
      for (std::int64_t column = 0; column < width; column += has_runs ? kRun : 1) {
        const float factor = factors[start_of(row) - skipped + column / block.columns];
        store(out, has_runs ? factor : factor * e4m3_to_f32(static_cast<std::uint8_t>(in[column])));
        out = std::copy_n(in + column, has_runs ? kRun : 0, out + sizeof(float));
      }
    }
    bytes.slice(first * width, count * width).evict();
    return {};
  };
  return prefetching(assembled(codes, {has_runs ? DType::kF8_B64 : DType::kF32, codes.shape}, fill), {codes});
}

}  // namespace keel::formats
