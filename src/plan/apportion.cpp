#include "plan/apportion.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace keel::plan {
namespace {

double sum_of(std::span<const double> values) { return std::accumulate(values.begin(), values.end(), 0.0); }

/// Gives each the whole units that it is owed, this round included. What is then left goes to those that are
/// owed most, and what is missing comes from those that are owed least.
std::vector<std::int64_t> count_units(std::int64_t size, std::int64_t unit, std::span<const double> shares,
                                      std::span<const double> owed) {
  std::int64_t left = ceil_div(size, unit);
  std::vector<std::int64_t> counts(shares.size());
  for (std::size_t i = 0; i < shares.size(); ++i) {
    counts[i] = std::max<std::int64_t>(static_cast<std::int64_t>(owed[i]) / unit, 0);
    left -= counts[i];
  }
  while (left != 0) {
    const std::int64_t change = left > 0 ? 1 : -1;
    const auto claim = [&](std::size_t i) {
      return (owed[i] - static_cast<double>(counts[i] * unit)) * static_cast<double>(change);
    };
    std::size_t best = shares.size();
    for (std::size_t i = 0; i < shares.size(); ++i) {
      if (shares[i] > 0 && counts[i] + change >= 0 && (best == shares.size() || claim(i) > claim(best)))
        best = i;
    }
    counts[best] += change;
    left -= change;
  }
  return counts;
}

/// The first rank of each run that shares coarse units, and then the number of ranks. With units enough,
/// each rank is a run of its own.
std::vector<std::size_t> find_clusters(std::span<const double> shares, std::int64_t units) {
  const bool crowded = std::ranges::count_if(shares, [](double share) { return share > 0; }) > units;
  std::vector<std::size_t> firsts;
  double before = 0;
  std::int64_t last_unit = -1;
  for (std::size_t rank = 0; rank < shares.size(); before += shares[rank++]) {
    const auto unit = static_cast<std::int64_t>((before + shares[rank] / 2) * static_cast<double>(units));
    if (!crowded || unit != last_unit) firsts.push_back(rank);
    last_unit = unit;
  }
  firsts.push_back(shares.size());
  return firsts;
}

}  // namespace

Apportioner::Apportioner(std::span<const double> shares) {
  const double total = sum_of(shares);
  for (const double share : shares) shares_.push_back(share / total);
}

std::vector<std::int64_t> Apportioner::borders(std::int64_t size, Grain grain) {
  std::vector<double>& owed = ledgers_[{size, grain.fine, grain.coarse}];
  owed.resize(shares_.size());
  for (std::size_t rank = 0; rank < owed.size(); ++rank)
    owed[rank] += shares_[rank] * static_cast<double>(size);

  const std::vector<std::size_t> firsts = find_clusters(shares_, ceil_div(size, grain.coarse));
  const auto members = [&](std::span<const double> all, std::size_t cluster) {
    return all.subspan(firsts[cluster], firsts[cluster + 1] - firsts[cluster]);
  };
  std::vector<double> joint_shares;
  std::vector<double> joint_owed;
  for (std::size_t cluster = 0; cluster + 1 < firsts.size(); ++cluster) {
    joint_shares.push_back(sum_of(members(shares_, cluster)));
    joint_owed.push_back(sum_of(members(owed, cluster)));
  }
  const std::vector<std::int64_t> coarse_units = count_units(size, grain.coarse, joint_shares, joint_owed);

  std::vector<std::int64_t> borders = {0};
  for (std::size_t cluster = 0; cluster < coarse_units.size(); ++cluster) {
    const std::int64_t part = std::min(coarse_units[cluster] * grain.coarse, size - borders.back());
    const std::int64_t end = borders.back() + part;
    for (const std::int64_t units :
         count_units(part, grain.fine, members(shares_, cluster), members(owed, cluster)))
      borders.push_back(std::min(borders.back() + units * grain.fine, end));
  }
  for (std::size_t rank = 0; rank < owed.size(); ++rank)
    owed[rank] -= static_cast<double>(borders[rank + 1] - borders[rank]);
  return borders;
}

}  // namespace keel::plan
