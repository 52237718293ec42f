#include "exec/team.h"

#include <utility>

#include "base/errors.h"

namespace keel::exec {

Result<std::unique_ptr<Team>> Team::create(std::span<const plan::RankPlan> ranks,
                                           std::span<const Device> devices, const TensorStore& weights,
                                           const TensorStore& state, comm::Communicator* others) {
  auto team = std::make_unique<Team>(ranks.size());
  KEEL_ASSIGN(const std::vector<DeviceSums> sums, open_device_sums(ranks, devices, team->local_));
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const plan::RankPlan& rank = ranks[i];
    comm::Communicator& group = others != nullptr ? *others : team->local_.member(rank.local.rank);
    KEEL_ASSIGN(team->ranks_.emplace_back(), Rank::create(rank, devices, weights, state, group, sums[i]));
  }
  KEEL_ASSIGN(team->threads_, ThreadPool::create(static_cast<int>(ranks.size())));
  return team;
}

// There are as many threads as units, and each starts with its own, so every rank runs at once.
Status Team::run(const Request& request) {
  if (ranks_.size() == 1) {
    const Status outcome = ranks_.front()->run(request, true);
    static_cast<void>(local_.reset());
    return outcome;
  }
  threads_->for_ranges(std::ssize(ranks_), [&](std::size_t rank, std::size_t /*end*/) {
    static_cast<void>(ranks_[rank]->run(request, rank == 0));
  });
  return local_.reset();
}

Status Team::start(const Request& request) {
  if (has_finished_run_) return error(kInvalid, "another run is under way");
  outcome_ = run(request);
  has_finished_run_ = true;
  return {};
}

Status Team::finish_oldest() {
  return std::exchange(has_finished_run_, false) ? outcome_ : error(kInvalid, "no run is under way");
}

}  // namespace keel::exec
