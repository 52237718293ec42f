#pragma once

#include <array>
#include <vector>

#include "comm/communicator.h"
#include "exec/executor.h"
#include "plan/team_plan.h"

namespace keel::exec {

/// Runs one rank's shards. At each exchange it waits for its queues, takes part in the collective on host
/// buffers, and queues the result. So it asks nothing of a backend but reads, writes and runs. Only
/// the DeviceSums are left to the device.
class Rank final : private Executor::Pauses {
 public:
  static Result<std::unique_ptr<Rank>> create(const plan::RankPlan& plan, std::span<const Device> devices,
                                              const TensorStore& weights, const TensorStore& state,
                                              comm::Communicator& group, const DeviceSums& sums = {});
  Rank(Executor executor, comm::Communicator& group) : executor_(std::move(executor)), group_(group) {}

  /// The request is for the whole graph. Only a rank that `delivers` writes its outputs. A failure cancels
  /// the group.
  Status run(const Runner::Request& request, bool delivers) noexcept;

 private:
  /// A shard with the host buffers of its inputs and outputs.
  struct BoundShard {
    std::vector<plan::Feed> feeds;
    std::vector<plan::Exchange> exchanges;
    std::vector<HostBuffer> inputs;
    std::vector<HostBuffer> outputs;
    std::vector<HostBuffer> values;  ///< Where each exchange leaves its value.
  };

  Status bind(const plan::Shard& shard);
  Status fill_inputs(BoundShard& shard);
  Result<std::span<const std::int32_t>> indices_of(const plan::Exchange& lookup) const;
  Status pause(std::size_t index) override;
  Status gather(const plan::Exchange& exchange, std::span<std::byte> value);

  Executor executor_;
  comm::Communicator& group_;
  /// Used in turn: one's value may still be on its way to a device while the next part is read.
  std::array<HostBuffer, 2> buffers_;
  std::vector<BoundShard> shards_;
  std::vector<std::size_t> widths_;
  Runner::Request request_;
  bool delivers_ = false;
};

}  // namespace keel::exec
