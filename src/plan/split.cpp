#include "plan/split.h"

#include <algorithm>
#include <numeric>

namespace keel::plan {

std::vector<std::size_t> split_by_shares(std::size_t stages, std::span<const float> shares) {
  std::vector<double> ends(shares.begin(), shares.end());
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  std::vector<std::size_t> split(stages);
  for (std::size_t stage = 0; stage < stages; ++stage) {
    const double middle = (static_cast<double>(stage) + 0.5) / static_cast<double>(stages) * ends.back();
    split[stage] = std::lower_bound(ends.begin(), ends.end(), middle) - ends.begin();
  }
  return split;
}

Result<std::vector<std::size_t>> split_by_filling(std::size_t stages, std::span<const std::size_t> order,
                                                  const FitTest& fits) {
  std::vector<std::size_t> split(stages, order.front());
  std::size_t left = stages;
  for (std::size_t turn = 0; turn + 1 < order.size() && left > 0; ++turn) {
    const auto take = [&](std::size_t count) {
      std::fill_n(split.begin(), left, order[turn]);
      std::fill_n(split.begin(), left - count, order[turn + 1]);
    };
    const auto has_room = [&](std::size_t count, std::span<const std::size_t> settled) {
      take(count);
      return fits(split, settled);
    };
    const auto most_that_fit = [&](std::size_t most,
                                   std::span<const std::size_t> settled) -> Result<std::size_t> {
      std::size_t fitting = 0;
      std::size_t too_many = most + 1;
      for (std::size_t count = most; count > fitting; count = fitting + (too_many - fitting) / 2) {
        KEEL_ASSIGN(const bool enough, has_room(count, settled));
        (enough ? fitting : too_many) = count;
      }
      return fitting;
    };
    KEEL_ASSIGN(std::size_t count, most_that_fit(left, order.first(turn + 1)));
    if (turn + 2 == order.size() && count > 0) {
      KEEL_ASSIGN(const bool all_fit, has_room(count, order));
      KEEL_ASSIGN(const bool fewer_help, all_fit ? Result<bool>(false) : has_room(0, order));
      if (fewer_help) {
        KEEL_ASSIGN(count, most_that_fit(count - 1, order));
      }
    }
    take(count);
    left -= count;
  }
  return split;
}

std::vector<std::size_t> fastest_first(std::span<const double> speeds) {
  constexpr double kNearTie = 1.5;
  std::vector<std::size_t> order(speeds.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto next = order.begin(); next != order.end(); ++next) {
    const double best =
        speeds[*std::max_element(next, order.end(), [&](auto a, auto b) { return speeds[a] < speeds[b]; })];
    const auto chosen = std::find_if(next, order.end(), [&](auto i) { return speeds[i] * kNearTie >= best; });
    std::rotate(next, chosen, chosen + 1);
  }
  return order;
}

}  // namespace keel::plan
