#include "formats/npy.h"

#include <array>
#include <bit>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "keel/tensor/tensor_type.h"

namespace keel::formats {
namespace {

/// Version 1.0: magic, a 16-bit length, and a Python literal padded so that the data is 64-byte aligned.
std::string header(std::int64_t rows, std::int64_t columns) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  std::array<char, 2> length{};
  std::string fields =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  const std::size_t start = kMagic.size() + length.size();
  fields.resize(round_up(start + fields.size() + 1, 64) - start, ' ');
  fields.back() = '\n';
  store(length.data(), static_cast<std::uint16_t>(fields.size()), std::endian::little);
  return std::string(kMagic).append(length.data(), length.size()).append(fields);
}

Status write_little_endian(OutputFile& file, std::span<const float> values) {
  if constexpr (std::endian::native == std::endian::little) return file.write(std::as_bytes(values));
  std::array<std::byte, 16384> piece{};
  while (!values.empty()) {
    const std::size_t count = std::min(values.size(), piece.size() / sizeof(float));
    for (std::size_t i = 0; i < count; ++i) store(&piece[i * sizeof(float)], values[i], std::endian::little);
    KEEL_TRY(file.write(std::span(piece).first(count * sizeof(float))));
    values = values.subspan(count);
  }
  return {};
}

}  // namespace

Result<NpyWriter> NpyWriter::create(const std::string& path, std::int64_t rows, std::int64_t columns) {
  const std::int64_t count = checked_mul(rows, columns).value_or(kMaxElements + 1);
  if (rows < 0 || columns < 0 || count > kMaxElements) {
    return error(StatusCode::kInvalidArgument, "cannot write {}: no matrix has the shape [{}, {}]", path,
                 rows, columns);
  }
  const std::string start = header(rows, columns);
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path));
  KEEL_TRY(file.reserve(start.size() + bytes_of(DType::kF32, count)));
  KEEL_TRY(file.write(start));
  return NpyWriter(std::move(file), static_cast<std::uint64_t>(count));
}

Status NpyWriter::write(std::span<const float> values) {
  if (values.size() > remaining_) {
    return error(StatusCode::kInvalidArgument, "{} values were given, and the .npy file has room for {}",
                 values.size(), remaining_);
  }
  KEEL_TRY(write_little_endian(file_, values));
  remaining_ -= values.size();
  return {};
}

Status NpyWriter::commit() {
  if (remaining_ != 0)
    return error(StatusCode::kInvalidArgument, "the .npy file lacks {} values", remaining_);
  return file_.commit();
}

}  // namespace keel::formats
