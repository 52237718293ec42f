#include "backends/cpu/panel_cache.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"

namespace keel::cpu {
namespace {

/// After this many tokens, a use counts half.
constexpr double kHalfLifeTokens = 128;
/// Each thread keeps this much on its way from the disk, in at least so many matrices.
constexpr std::size_t kReadAheadBytes = std::size_t{8} << 20;
constexpr std::size_t kLeastReadAhead = 2;
/// A source may have to assemble its rows, so no more than this is asked for at once.
constexpr std::size_t kReadBytes = std::size_t{1} << 20;

}  // namespace

PanelCache::PanelCache(const StorageRequest& request, int lanes, std::byte* slots, int delay)
    : layout_(request.type.dtype, request.type.shape.row_size(), lanes),
      read_rows_(request.reread),
      hints_(request.on_demand.value_or(OnDemand())),
      height_(request.type.shape[request.type.shape.rank() - 2]),
      matrix_bytes_(static_cast<std::size_t>(ceil_div(height_, lanes)) * layout_.panel_bytes()),
      slots_(slots),
      matrices_(static_cast<std::size_t>(request.type.shape.row_count() / height_)),
      owners_(std::min(matrices_.size(), static_cast<std::size_t>(hints_.kept_matrices))),
      delay_(streams() ? 0 : delay) {
  misses_.reserve(matrices_.size());
  by_score_.reserve(matrices_.size());
}

std::size_t PanelCache::scratch_bytes(const kernels::PanelLayout& layout) {
  return static_cast<std::size_t>(kPieceRows / layout.lanes()) * layout.panel_bytes();
}

void PanelCache::begin(std::int64_t tokens) {
  ++turn_;
  misses_.clear();
  if (!streams()) return;
  const double decay = std::exp2(-static_cast<double>(tokens) / kHalfLifeTokens);
  for (Matrix& matrix : matrices_) matrix.score = matrix.score < 1e-9 ? 0 : matrix.score * decay;
}

void PanelCache::want(std::int64_t matrix, std::int64_t uses) {
  Matrix& own = matrices_[matrix];
  own.last_turn = turn_;
  own.score += static_cast<double>(uses);
  own.next_miss = misses_.size();
  if (own.is_ready) return;
  own.is_requested.store(false, std::memory_order_relaxed);
  misses_.push_back(matrix);
}

void PanelCache::assign() {
  if (misses_.empty() || turn_ <= delay_) return;
  by_score_ = misses_;
  std::ranges::sort(by_score_, std::greater(), [&](std::int64_t matrix) { return matrices_[matrix].score; });
  for (const std::int64_t matrix : by_score_) {
    Matrix& own = matrices_[matrix];
    if (own.slot == kNoSlot) own.slot = find_slot(own.score);
    if (own.slot == kNoSlot) return;
    owners_[own.slot] = matrix;
  }
}

std::int32_t PanelCache::find_slot(double score) {
  if (used_slots_ < owners_.size()) return static_cast<std::int32_t>(used_slots_++);
  Matrix* victim = nullptr;
  for (const std::int64_t owner : owners_) {
    Matrix& other = matrices_[owner];
    if (other.last_turn != turn_ && other.score < (victim != nullptr ? victim->score : score))
      victim = &other;
  }
  if (victim == nullptr) return kNoSlot;
  victim->is_ready = false;
  return std::exchange(victim->slot, kNoSlot);
}

void PanelCache::read_ahead(std::size_t first_miss) {
  const std::size_t end =
      std::min(misses_.size(), first_miss + std::max(kReadAheadBytes / matrix_bytes_, kLeastReadAhead));
  for (std::size_t miss = first_miss; miss < end; ++miss) {
    std::atomic<bool>& is_requested = matrices_[misses_[miss]].is_requested;
    if (!is_requested.load(std::memory_order_relaxed) && !is_requested.exchange(true))
      hints_.prefetch(misses_[miss] * height_, height_);
  }
}

Status PanelCache::multiply(std::int64_t matrix, const kernels::MatMulKernels& kernels,
                            kernels::MatMulWork work, std::byte* room) {
  const Matrix& own = matrices_[matrix];
  std::byte* const slot =
      own.slot == kNoSlot ? nullptr : slots_ + static_cast<std::size_t>(own.slot) * matrix_bytes_;
  if (streams() && hints_.prefetch) read_ahead(own.next_miss);
  if (own.is_ready) {
    work.panels = slot;
    kernels.multiply(work);
    return {};
  }
  const int lanes = layout_.lanes();
  const std::int64_t read_rows = round_up(
      ceil_div<std::int64_t>(kReadBytes, static_cast<std::int64_t>(layout_.row_bytes())), kPieceRows);
  for (std::int64_t start = work.begin; start < work.end; start += read_rows) {
    const std::int64_t count = std::min(read_rows, work.end - start);
    KEEL_ASSIGN(const HostBuffer rows, read_rows_(matrix * height_ + start, count));
    for (std::int64_t first = 0; first < count; first += kPieceRows) {
      std::byte* const panels =
          slot != nullptr ? slot + (start + first) / lanes * layout_.panel_bytes() : room;
      kernels::MatMulWork piece = work;
      piece.panels = panels;
      piece.begin = 0;
      piece.end = piece.rows = std::min(kPieceRows, count - first);
      piece.out = work.out + start + first;
      for (std::int64_t row = 0; row < piece.rows; row += lanes) {
        layout_.pack(rows.data() + (first + row) * layout_.row_bytes(),
                     static_cast<int>(std::min<std::int64_t>(lanes, piece.rows - row)),
                     panels + row / lanes * layout_.panel_bytes());
      }
      kernels.multiply(piece);
    }
  }
  // A prompt reads most experts, and their pages must not crowd out those that are on their way.
  if (streams() && work.end == height_) evict(matrix);
  return {};
}

void PanelCache::finish() {
  for (const std::int64_t matrix : misses_) {
    Matrix& own = matrices_[matrix];
    own.is_ready = own.slot != kNoSlot;
    if (own.is_ready || streams()) evict(matrix);
  }
}

void PanelCache::evict(std::int64_t matrix) const {
  if (hints_.evict) hints_.evict(matrix * height_, height_);
}

Status PanelCache::read(std::size_t offset, std::span<std::byte> bytes) const {
  const std::size_t row_bytes = layout_.row_bytes();
  const auto first = static_cast<std::int64_t>(offset / row_bytes);
  const auto end = static_cast<std::int64_t>(ceil_div(offset + bytes.size(), row_bytes));
  if (const Matrix& own = matrices_.front();
      matrices_.size() == 1 && own.is_ready && offset % row_bytes == 0 && bytes.size() == row_bytes) {
    layout_.unpack_row(slots_ + first / layout_.lanes() * layout_.panel_bytes(),
                       static_cast<int>(first % layout_.lanes()), bytes.data());
    return {};
  }
  KEEL_ASSIGN(const HostBuffer rows, read_rows_(first, end - first));
  std::copy_n(rows.data() + offset % row_bytes, bytes.size(), bytes.data());
  return {};
}

}  // namespace keel::cpu
