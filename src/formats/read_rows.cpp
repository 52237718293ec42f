#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/errors.h"
#include "formats/model_file.h"
#include "os/pages.h"
#include "tensor/codecs.h"
#include "tensor/traits.h"

namespace keel::formats {
namespace {

/// Positions [first, first + count) along axis 0, each of `unit` bytes.
Result<HostBuffer> interleave(const StoredTensor& stored, std::size_t unit, std::size_t first,
                              std::size_t count) {
  const auto run = static_cast<std::size_t>(stored.interleaved_run);
  KEEL_ASSIGN(HostBuffer out, HostBuffer::allocate(count * unit));
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t within = (first + i) % run;
    const std::size_t source = first + i - within + within / 2 + within % 2 * (run / 2);
    std::memcpy(out.mutable_data() + i * unit, stored.bytes.data() + source * unit, unit);
  }
  const std::size_t begin = first - first % run;
  stored.bytes.slice(begin * unit, round_up(first + count - begin, run) * unit).evict();
  return out;
}

/// Columns [first, first + count) of a stored matrix with `height` rows, as rows. Works in tiles, so
/// that both sides stay in the cache.
template <std::size_t ValueBytes>
Result<HostBuffer> transpose(const HostBuffer& matrix, std::size_t height, std::size_t first,
                             std::size_t count) {
  constexpr std::size_t kTile = 32;
  const std::size_t stride = matrix.size() / height;
  KEEL_ASSIGN(HostBuffer out, HostBuffer::allocate(count * height * ValueBytes));
  std::byte* target = out.mutable_data();
  const std::byte* source = matrix.data() + first * ValueBytes;
  for (std::size_t top = 0; top < height; top += kTile) {
    const std::size_t bottom = std::min(top + kTile, height);
    for (std::size_t column = 0; column < count; ++column) {
      for (std::size_t row = top; row < bottom; ++row) {
        std::memcpy(target + (column * height + row) * ValueBytes,
                    source + row * stride + column * ValueBytes, ValueBytes);
      }
    }
  }
  matrix.evict();
  return out;
}

bool is_consistent(const StoredTensor& stored, const TensorType& type) {
  const std::int64_t run = stored.interleaved_run;
  if (stored.bytes.size() != type.bytes()) return false;
  if (stored.transposed) return run == 0 && type.shape.rank() == 2 && is_float(type.dtype);
  return run == 0 || (run > 0 && run % 2 == 0 && type.shape[0] % run == 0 && type.shape.rank() <= 2 &&
                      is_float(type.dtype));
}

/// The rows in canonical order, still in the stored type and byte order.
Result<HostBuffer> collect(const StoredTensor& stored, const TensorType& type, std::size_t first,
                           std::size_t count) {
  const std::size_t value_bytes = info(type.dtype).block_bytes;
  const auto row_size = static_cast<std::size_t>(type.shape.row_size());
  if (stored.transposed) {
    return (value_bytes == 2 ? transpose<2> : transpose<4>)(stored.bytes, row_size, first, count);
  }
  if (stored.interleaved_run == 0)
    return stored.bytes.slice(first * type.row_bytes(), count * type.row_bytes());
  if (type.shape.rank() == 1) return interleave(stored, value_bytes, 0, count * row_size);
  return interleave(stored, type.row_bytes(), first, count);
}

bool is_aligned(const HostBuffer& bytes, DType dtype) {
  return reinterpret_cast<std::uintptr_t>(bytes.data()) % traits_of(dtype).alignment() == 0;
}

Result<HostBuffer> widen(const HostBuffer& bytes, DType dtype, std::int64_t count) {
  KEEL_ASSIGN(HostBuffer out, HostBuffer::allocate(bytes_of(DType::kF32, count)));
  dequantize(dtype, bytes.data(),
             {reinterpret_cast<float*>(out.mutable_data()), static_cast<std::size_t>(count)});
  bytes.evict();
  return out;
}

}  // namespace

void prefetch_rows(const TensorInfo& tensor, std::int64_t first, std::int64_t count) {
  if (tensor.stored.prefetch) return tensor.stored.prefetch(first, count);
  const std::size_t size = tensor.stored.bytes.size() / static_cast<std::size_t>(tensor.shape.row_count());
  prefetch_pages(tensor.stored.bytes.bytes().subspan(static_cast<std::size_t>(first) * size,
                                                     static_cast<std::size_t>(count) * size));
}

Result<HostBuffer> read_rows(const TensorInfo& tensor, std::int64_t first, std::int64_t count) {
  const StoredTensor& stored = tensor.stored;
  KEEL_ASSIGN(TensorType type, tensor.type());
  type.dtype = stored.widened_from.value_or(type.dtype);
  if (first < 0 || count < 0 || count > type.shape.row_count() - first) {
    return error(StatusCode::kOutOfRange, "tensor {} has {} rows, so {} cannot be read from row {}",
                 printable(tensor.name), type.shape.row_count(), count, first);
  }
  if (stored.assemble) return stored.assemble(first, count);
  if (!is_consistent(stored, type)) {
    return error(StatusCode::kBadData, "tensor {} has the wrong shape, {}, for the way it is stored",
                 printable(tensor.name), to_string(type.shape));
  }
  KEEL_ASSIGN(HostBuffer rows, collect(stored, type, first, count));
  const bool swapped = stored.byte_order != std::endian::native;
  if (!rows.writable() && (swapped || !is_aligned(rows, type.dtype))) {
    const HostBuffer mapped = rows;
    KEEL_ASSIGN(rows, HostBuffer::copy_of(mapped.bytes()));
    mapped.evict();
  }
  if (swapped) swap_byte_order(type.dtype, {rows.mutable_data(), rows.size()});
  if (stored.widened_from) return widen(rows, type.dtype, count * type.shape.row_size());
  return rows;
}

}  // namespace keel::formats
