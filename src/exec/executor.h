#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "exec/binding.h"
#include "exec/tensor_store.h"
#include "keel/device/device.h"
#include "plan/plan.h"

namespace keel::exec {

/// Compiles a plan once and replays its graphs. They share weights, state and one arena per device, so
/// several capacities cost no more memory than the largest. For one thread at a time.
///
/// Runs take effect in the order in which they were started, and allocate nothing once warm. After a
/// failure the executor still works, but state may be partly updated.
class Executor {
 public:
  /// One run of graph number `graph`. There is one buffer per kInput parameter and one writable buffer
  /// per output, in the graph's order. Each must hold at least the live rows, and only those are moved.
  struct Request {
    std::size_t graph = 0;
    std::span<const std::int64_t> live;
    std::span<const HostBuffer> inputs;
    std::span<const HostBuffer> outputs;
  };

  /// `devices` are those that the plan was made for.
  static Result<Executor> create(const plan::Plan& plan, std::span<const Device> devices,
                                 const TensorStore& weights, const TensorStore& state);

  /// Waits. The calling thread drives the devices, so there is no thread switch between programs.
  /// No other run may be under way.
  Status run(const Request& request);

  /// How many runs may be under way. While one is on its second device, the next is on the first.
  std::size_t depth() const { return lanes_.size(); }
  std::size_t under_way() const { return under_way_; }
  /// Does not wait. The bytes of the buffers belong to the run until it has finished.
  Status start(const Request& request);
  /// Waits for the oldest run under way. If that failed, the later ones are abandoned.
  Status finish_oldest();
  /// Waits for the runs under way, and forgets them.
  void abandon() noexcept;

 private:
  /// What one run has to itself.
  struct Lane {
    std::vector<HostBuffer> staging;
    std::vector<Event> buffer_events;  ///< Of the last step on each staging buffer.
    std::vector<Event> device_events;  ///< Of the last step on each device.
  };
  /// By device; none for one without work.
  using Queues = std::vector<std::optional<Queue>>;

  Executor() = default;
  Status check(const Request& request) const;
  Status submit(const Request& request, Queues& queues);
  Status reset();

  std::vector<BoundSchedule> schedules_;
  std::vector<Lane> lanes_;
  Queues inline_queues_;
  Queues threaded_queues_;  ///< Only with a depth above 1.
  std::size_t oldest_ = 0;
  std::size_t under_way_ = 0;
  bool needs_reset_ = false;
};

}  // namespace keel::exec
