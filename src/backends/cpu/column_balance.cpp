#include "backends/cpu/column_balance.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/checked.h"
#include "kernels/cpu/panel_layout.h"
#include "tensor/codecs.h"

namespace keel::cpu {
namespace {

/// At this ratio between neighbouring columns, fixed point adds a normalized squared error of about 1e-6 to a
/// small model's logits.
constexpr float kLargestRatio = 24;
constexpr std::size_t kSampledRows = 32;

constexpr std::size_t kSpan = 2 * kernels::kSlice;  ///< Whole blocks of every type that matters.

/// The summed magnitudes of at most kSpan columns, in some of the rows.
std::array<float, kSpan> column_sizes(DType dtype, const std::byte* first, std::size_t columns,
                                      std::size_t rows, std::size_t stride) {
  std::array<float, kSpan> sizes{};
  std::array<float, kSpan> values{};
  for (std::size_t row = 0; row < rows; ++row) {
    dequantize(dtype, first + row * stride, std::span(values).first(columns));
    for (std::size_t column = 0; column < values.size(); ++column) sizes[column] += std::abs(values[column]);
  }
  return sizes;
}

/// The runs' squared errors add up, so a few uneven runs in a long row do no harm. Published models have
/// them.
bool are_rows_balanced(const TensorType& type, const std::byte* first, std::size_t rows) {
  const std::size_t sampled = std::min(rows, kSampledRows);
  const std::size_t stride = rows / sampled * type.row_bytes();
  const std::int64_t depth = type.shape.row_size();
  float squares = 0;
  for (std::int64_t column = 0; column < depth; column += kSpan) {
    const auto columns = std::min(kSpan, static_cast<std::size_t>(depth - column));
    const auto sizes =
        column_sizes(type.dtype, first + bytes_of(type.dtype, column), columns, sampled, stride);
    for (std::size_t start = 0; start < columns; start += kernels::kSlice) {
      const std::span run(&sizes[start], std::min<std::size_t>(kernels::kSlice, columns - start));
      const auto [smallest, largest] = std::ranges::minmax(run);
      const float ratio = largest == 0 ? 1 : largest / smallest;
      squares += ratio * ratio * static_cast<float>(run.size());
    }
  }
  return squares <= kLargestRatio * kLargestRatio * static_cast<float>(depth);
}

}  // namespace

void ColumnBalance::observe(const TensorType& type, std::size_t offset, std::span<const std::byte> bytes) {
  if (!matters_for(type.dtype)) return;
  const auto height = static_cast<std::size_t>(type.shape[type.shape.rank() - 2]);
  const std::size_t row_bytes = type.row_bytes();
  const std::size_t end = (offset + bytes.size()) / row_bytes;
  // Each expert is a matrix of its own.
  for (std::size_t row = ceil_div(offset, row_bytes); row < end && !is_unbalanced_;) {
    const std::size_t rows = std::min(end - row, height - row % height);
    if (rows >= std::min(height, kSampledRows)) {
      if (!are_rows_balanced(type, &bytes[row * row_bytes - offset], rows)) is_unbalanced_ = true;
      has_seen_ = true;
    }
    row += rows;
  }
}

/// Of an expert it reads only the first rows, because a model whose experts stream must not read them all.
Status ColumnBalance::sample(const StorageRequest& request) {
  constexpr std::size_t kPieceBytes = std::size_t{16} << 20;
  const TensorType& type = request.type;
  if (!matters_for(type.dtype) || (request.contents.size() == 0 && !request.on_demand)) return {};
  const std::size_t row_bytes = type.row_bytes();
  const std::int64_t all = type.shape.row_count();
  const bool has_experts = type.shape.rank() == 3;
  const auto piece = static_cast<std::int64_t>(std::max(kPieceBytes / row_bytes, kSampledRows));
  const std::int64_t stride = has_experts ? type.shape[1] : piece;
  const std::int64_t taken = has_experts ? std::min<std::int64_t>(stride, kSampledRows) : piece;
  const OnDemand hints = request.on_demand.value_or(OnDemand());
  for (std::int64_t first = 0; has_experts && hints.prefetch && first < all; first += stride)
    hints.prefetch(first, taken);
  for (std::int64_t first = 0; first < all; first += stride) {
    const std::int64_t count = std::min(taken, all - first);
    HostBuffer rows = request.contents.slice(first * row_bytes, count * row_bytes);
    if (request.on_demand) {
      KEEL_ASSIGN(rows, request.reread(first, count));
    }
    observe(type, first * row_bytes, rows.bytes());
    // A small matrix is packed straight away, and evicted then.
    if (has_experts || (!request.on_demand && all > piece)) rows.evict();
  }
  return {};
}

}  // namespace keel::cpu
