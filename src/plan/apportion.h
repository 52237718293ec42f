#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

namespace keel::plan {

/// Where an axis is best cut.
struct Grain {
  std::int64_t fine = 1;  ///< Every border is a multiple of this, such as a head.
  std::int64_t coarse =
      1;  ///< A multiple of `fine`, such as a group of heads, cut only if ranks outnumber them.
};

/// Divides axes among ranks. What a rank gains by rounding, it gives back on a later axis of the same kind,
/// so its total stays within about one unit of its share.
class Apportioner {
 public:
  /// At least one share is above 0.
  explicit Apportioner(std::span<const double> shares);

  /// Where each rank's part begins, and then `size`.
  std::vector<std::int64_t> borders(std::int64_t size, Grain grain);

 private:
  std::vector<double> shares_;  ///< Their sum is 1.
  /// What each rank is owed, in positions, for each size and grain.
  std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t>, std::vector<double>> ledgers_;
};

}  // namespace keel::plan
