#include "comm/combine.h"

#include <algorithm>
#include <array>

#include "base/checked.h"

namespace keel::comm {
namespace {

constexpr std::size_t kFloatsPerLine = 16;
constexpr std::size_t kSumBlock = 256;

/// A count that is a constant lets the compiler vectorise at -O2.
template <class Count>
void add_block(std::span<float* const> terms, std::span<float* const> sums, std::size_t at, Count count) {
  std::array<float, kSumBlock> total;
  std::copy_n(terms.front() + at, std::size_t{count}, total.begin());
  for (const float* term : terms.subspan(1)) {
    for (std::size_t i = 0; i < count; ++i) total[i] += term[at + i];
  }
  for (float* sum : sums) std::copy_n(total.begin(), std::size_t{count}, sum + at);
}

}  // namespace

Chunk chunk_of(std::size_t count, std::size_t rank, std::size_t ranks) {
  const std::size_t size = round_up(ceil_div(count, ranks), kFloatsPerLine);
  const std::size_t begin = std::min(rank * size, count);
  return {begin, std::min(size, count - begin)};
}

void add_in_order(std::span<float* const> terms, std::span<float* const> sums, Chunk chunk) {
  const std::size_t end = chunk.begin + chunk.size;
  std::size_t at = chunk.begin;
  for (; at + kSumBlock <= end; at += kSumBlock)
    add_block(terms, sums, at, std::integral_constant<std::size_t, kSumBlock>());
  if (at < end) add_block(terms, sums, at, end - at);
}

void interleave_rows(std::span<const std::byte* const> parts, std::size_t rows,
                     std::span<const std::size_t> widths, std::span<std::byte> all) {
  std::byte* out = all.data();
  for (std::size_t row = 0; row < rows && !all.empty(); ++row) {
    for (std::size_t rank = 0; rank < parts.size(); ++rank)
      out = std::copy_n(parts[rank] + row * widths[rank], widths[rank], out);
  }
}

}  // namespace keel::comm
