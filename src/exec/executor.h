#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "exec/links.h"
#include "exec/runner.h"
#include "exec/tensor_store.h"
#include "keel/device/device.h"
#include "plan/plan.h"

namespace keel::exec {

/// Compiles a plan once and replays its graphs. They share weights, state and one arena per device, so
/// several capacities cost no more memory than the largest.
class Executor final : public Runner {
 public:
  /// What the caller does at a plan's pauses.
  class Pauses {
   public:
    virtual ~Pauses() = default;
    virtual Status pause(std::size_t index) = 0;
  };

  /// `devices` are those that the plan was made for.
  static Result<Executor> create(const plan::Plan& plan, std::span<const Device> devices,
                                 const TensorStore& weights, const TensorStore& state,
                                 const DeviceSums& sums = {});

  /// The calling thread drives the devices, so there is no thread switch between programs.
  Status run(const Request& request) override { return run(request, nullptr); }
  Status run(const Request& request, Pauses* pauses);

  /// How many runs may be under way. While one is on its second device, the next is on the first.
  std::size_t depth() const { return lanes_.size(); }
  std::size_t under_way() const override { return under_way_; }
  /// Does not wait.
  Status start(const Request& request) override;
  Status finish_oldest() override;
  void abandon() noexcept override;

 private:
  /// What one run has to itself.
  struct Lane {
    std::vector<HostBuffer> staging;
    std::vector<Event> buffer_events;  ///< Of the last step on each staging buffer.
    std::vector<Event> device_events;  ///< Of the last step on each device.
    std::size_t schedule = 0;
  };
  /// By device; none for one without work.
  using Queues = std::vector<std::optional<Queue>>;

  Executor() = default;
  /// The borrowing one if the run has tokens enough, and otherwise that of its graph.
  std::size_t schedule_for(const Request& request) const;
  Status check(const Request& request) const;
  Status submit(const Request& request, Queues& queues, Pauses* pauses);
  Event enqueue(const BoundStep& bound, const Request& request, Lane& lane, Queue& queue) const;
  /// Waits for the lane's steps so far. If one failed, all runs are abandoned.
  Status await(const Lane& lane);
  Status reset();

  std::vector<BoundSchedule> schedules_;
  Extent borrowing_tokens_;
  std::int64_t least_borrowing_tokens_ = 0;
  std::vector<Lane> lanes_;
  Queues inline_queues_;
  Queues threaded_queues_;           ///< Only with a depth above 1.
  std::vector<Event> group_events_;  ///< Of the last step in each shared arena, whichever run it belongs to.
  std::size_t oldest_ = 0;
  std::size_t under_way_ = 0;
  bool needs_reset_ = false;
};

}  // namespace keel::exec
