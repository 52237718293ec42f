#pragma once

#include <memory>
#include <vector>

#include "comm/local_group.h"
#include "exec/rank.h"
#include "os/thread_pool.h"

namespace keel::exec {

/// Runs this process's ranks together, each on a thread of its own. One run is under way at a time.
class Team final : public Runner {
 public:
  /// With `others`, there is one rank, and that group must outlive the team. Without, there are all.
  static Result<std::unique_ptr<Team>> create(std::span<const plan::RankPlan> ranks,
                                              std::span<const Device> devices, const TensorStore& weights,
                                              const TensorStore& state, comm::Communicator* others = nullptr);
  explicit Team(std::size_t size) : local_(size) {}

  Status run(const Request& request) override;

  std::size_t under_way() const override { return has_finished_run_ ? 1 : 0; }
  Status start(const Request& request) override;
  Status finish_oldest() override;
  void abandon() noexcept override { has_finished_run_ = false; }

 private:
  comm::LocalGroup local_;
  std::vector<std::unique_ptr<Rank>> ranks_;
  std::unique_ptr<ThreadPool> threads_;
  bool has_finished_run_ = false;
  Status outcome_;
};

}  // namespace keel::exec
