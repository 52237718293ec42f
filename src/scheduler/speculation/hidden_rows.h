#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace keel::engine {

/// The hidden states of a sequence's latest positions, in a ring.
class HiddenRows {
 public:
  HiddenRows() = default;
  HiddenRows(std::span<float> memory, std::size_t row_size) : memory_(memory), row_size_(row_size) {}

  std::int32_t capacity() const { return static_cast<std::int32_t>(memory_.size() / row_size_); }
  std::int32_t end() const { return end_; }

  /// Makes this the last row. It forgets the later ones, and the earlier ones if there is a gap.
  void put(std::int32_t position, std::span<const float> row) {
    begin_ = position > end_ ? position : std::clamp(begin_, position + 1 - capacity(), position);
    end_ = position + 1;
    std::ranges::copy(row, at(position).begin());
  }
  /// A row that it does not have reads as zeros.
  void get(std::int32_t position, std::span<float> row) const {
    if (position >= begin_ && position < end_) {
      std::ranges::copy(at(position), row.begin());
    } else {
      std::ranges::fill(row, 0.0F);
    }
  }
  void clear() { begin_ = end_ = 0; }

 private:
  std::span<float> at(std::int32_t position) const {
    return memory_.subspan(static_cast<std::size_t>(position % capacity()) * row_size_, row_size_);
  }

  std::span<float> memory_;
  std::size_t row_size_ = 1;
  std::int32_t begin_ = 0;
  std::int32_t end_ = 0;
};

}  // namespace keel::engine
