#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "keel/tensor/tensor_type.h"

namespace keel::worker::ggml {

/// Bytes [begin, end) of the client's address space, in which no two buffers touch.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  bool operator==(const Range&) const = default;
};

/// Where a tensor's values are. As in ggml, the innermost axis comes first.
struct Layout {
  /// The one type that Keel lacks and accepts, for indices that only the host reads.
  static constexpr std::uint64_t kI64 = 27;

  std::uint64_t address = 0;
  std::uint64_t type = 0;
  std::array<std::int64_t, 4> sizes{};
  std::array<std::uint64_t, 4> strides{};  ///< In bytes. The first is from block to block.

  static Layout dense(std::uint64_t address, std::uint64_t type, const std::array<std::int64_t, 4>& sizes);

  /// Fails unless Keel has the type, rows are whole blocks, and no size or stride has overflowed. The other
  /// functions need that.
  Status validate() const;

  DType dtype() const { return static_cast<DType>(type); }
  std::int64_t block_size() const { return type == kI64 ? 1 : info(dtype()).block_size; }
  std::uint64_t block_bytes() const { return type == kI64 ? 8 : info(dtype()).block_bytes; }
  std::int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  std::uint64_t dense_bytes() const { return count() / block_size() * block_bytes(); }
  std::int64_t rows() const { return sizes[1] * sizes[2] * sizes[3]; }
  std::uint64_t row_bytes() const { return sizes[0] / block_size() * block_bytes(); }
  /// The address of a row, where rows are counted through all three outer axes.
  std::uint64_t row_start(std::int64_t row) const {
    return address + row % sizes[1] * strides[1] + row / sizes[1] % sizes[2] * strides[2] +
           row / sizes[1] / sizes[2] * strides[3];
  }
  /// That row alone.
  Layout row(std::int64_t number) const { return {row_start(number), type, {sizes[0], 1, 1, 1}, strides}; }
  bool has_dense_rows() const { return sizes[0] == block_size() || strides[0] == block_bytes(); }
  Range range() const;
  /// Whether its values lie in order, with no gap.
  bool is_dense() const;
  /// The outermost axis first, without leading axes of size 1.
  Shape shape() const;

  /// Calls `visit(address, size)` for each run of bytes, in the order of the values, until one fails.
  template <class Visit>
  Status for_each_run(Visit visit) const {
    if (is_dense()) return visit(address, dense_bytes());
    const std::int64_t blocks = sizes[0] / block_size();
    const std::int64_t at_once = strides[0] == block_bytes() ? blocks : 1;
    for (std::int64_t row = 0; row < rows(); ++row) {
      const std::uint64_t start = row_start(row);
      for (std::int64_t block = 0; block < blocks; block += at_once)
        KEEL_TRY(visit(start + block * strides[0], at_once * block_bytes()));
    }
    return {};
  }

  /// Axis i of the result is axis `order[i]`. A block type's first axis must stay first.
  Layout permuted(std::array<int, 4> order) const;

  auto operator<=>(const Layout&) const = default;
};

/// A tensor as the protocol sends it.
struct Record {
  static constexpr std::size_t kBytes = 296;
  static constexpr std::size_t kSources = 10;
  static constexpr std::uint32_t kInputFlag = 1;
  static constexpr std::uint32_t kComputeFlag = 16;

  static Record parse(const std::byte* bytes);

  std::uint64_t id = 0;
  std::uint64_t buffer = 0;
  Layout layout;
  std::uint32_t op = 0;
  std::array<std::uint32_t, 16> parameters{};
  std::uint32_t flags = 0;
  std::array<std::uint64_t, kSources> sources{};
  std::uint64_t viewed = 0;
  std::string_view name;  ///< In the bytes that were parsed.
};

}  // namespace keel::worker::ggml
