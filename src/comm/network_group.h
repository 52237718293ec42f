#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "comm/communicator.h"
#include "comm/network.h"

namespace keel::comm {

/// What a collective asks of each rank's link.
struct Traffic {
  std::uint64_t steps = 0;  ///< Each costs one latency.
  std::uint64_t bytes = 0;  ///< Sent, and at the same time received.
};
Traffic all_reduce_traffic(std::uint64_t bytes, std::size_t ranks);
/// `bytes` are those of the result, in equal parts.
Traffic all_gather_traffic(std::uint64_t bytes, std::size_t ranks);

/// Collectives between processes. They are built from messages, because a library's own all-reduce is free to
/// add in any order, and cannot say which rank it is waiting for. A failure is final.
class NetworkGroup final : public Communicator {
 public:
  explicit NetworkGroup(std::unique_ptr<Network> network) : network_(std::move(network)) {}

  std::size_t rank() const override { return network_->rank(); }
  std::size_t size() const override { return network_->size(); }

  Status all_reduce(std::span<float> values) override;
  Status all_gather(std::span<const std::byte> own, std::size_t rows, std::span<const std::size_t> widths,
                    std::span<std::byte> all) override;
  Status broadcast(std::span<std::byte> bytes, std::size_t root) override;

  /// The other ranks learn of it when this process ends.
  void cancel(const Status& cause) noexcept override;
  const Status& failure() const { return failure_; }

  Status leave();
  Status shut_down() { return network_->shut_down(); }

 private:
  Status transfer();
  std::byte* inbox(std::size_t bytes);

  std::unique_ptr<Network> network_;
  Status failure_;
  std::vector<Network::Send> sends_;
  std::vector<Network::Receive> receives_;
  std::vector<float> inbox_;
  std::vector<float*> terms_;
  std::vector<const std::byte*> parts_;
};

}  // namespace keel::comm
