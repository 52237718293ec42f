#pragma once

#include <cstdint>
#include <vector>

namespace keel::engine {

/// The number of a page or of a state.
using Unit = std::int32_t;
inline constexpr Unit kNoUnit = -1;

/// Hands out the units of one pool, and counts the references to each.
///
/// A unit that has been used is always taken before a new one. So on a device that maps its memory on first
/// use, the pool takes no more than the most units that were ever in use at once. Only the constructor
/// allocates.
class UnitPool {
 public:
  explicit UnitPool(std::int64_t capacity) : capacity_(capacity) {
    references_.reserve(static_cast<std::size_t>(capacity));
    free_.reserve(static_cast<std::size_t>(capacity));
  }

  std::int64_t used() const { return std::ssize(references_) - std::ssize(free_); }
  std::int64_t available() const { return capacity_ - used(); }
  std::int32_t references(Unit unit) const { return references_[unit]; }

  /// Returns a unit with one reference. One must be available.
  Unit take() {
    if (free_.empty()) {
      references_.push_back(1);
      return static_cast<Unit>(references_.size() - 1);
    }
    const Unit unit = free_.back();
    free_.pop_back();
    references_[unit] = 1;
    return unit;
  }
  void retain(Unit unit) { ++references_[unit]; }
  /// Returns whether that was the last reference.
  bool release(Unit unit) {
    if (--references_[unit] > 0) return false;
    free_.push_back(unit);
    return true;
  }

 private:
  std::int64_t capacity_;
  std::vector<std::int32_t> references_;
  std::vector<Unit> free_;
};

}  // namespace keel::engine
