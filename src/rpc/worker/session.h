#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "rpc/wire/message.h"
#include "rpc/worker/session_resources.h"
#include "rpc/worker/weight_cache.h"

namespace keel::worker {

/// Carries out one client's requests after its greeting. It trusts none of them, and reaches the device only
/// through the front end, which checks every range, type and overlap.
class Session {
 public:
  /// The device and the cache, which may be null, must outlive it.
  Session(const Device& device, Queue queue, std::uint64_t quota, WeightCache* cache,
          std::endian client_order = std::endian::native)
      : device_(device),
        resources_(device, quota),
        queue_(std::move(queue)),
        cache_(cache),
        swaps_(client_order != std::endian::native) {}

  /// Takes any bytes. Fills the reply, but for its serial, and returns its payload, which lasts until the
  /// next call. A failure of the request is part of the reply.
  wire::Bytes handle(std::string_view message, rpc::Reply& reply);
  /// Of the last request; none if it could not be read.
  rpc::Request::BodyCase last_kind() const { return last_kind_; }

  std::uint64_t most_bytes_held() const { return resources_.most_bytes_held(); }
  std::uint64_t bytes_from_cache() const { return bytes_from_cache_; }

 private:
  Status dispatch(const rpc::Request& request, wire::Bytes payload, rpc::Reply& reply);
  Status query(const rpc::Graph& packed, rpc::Reply& reply) const;
  Status fill(const rpc::Fill& request, wire::Bytes payload, rpc::Reply& reply);
  Status run_batch(const rpc::Batch& batch, wire::Bytes payload, rpc::Reply& reply);
  /// Takes the bytes of a write from the front of `payload`.
  Result<Event> start(const rpc::Command& command, wire::Bytes& payload, std::size_t& read_bytes);
  Result<Event> start_run(const rpc::Run& run);
  Result<Tensor> view(const rpc::Region& region, std::size_t size) const;

  const Device& device_;
  SessionResources resources_;
  Queue queue_;
  WeightCache* cache_;
  bool swaps_;
  HostBuffer reads_;            ///< Where the reads of a batch go.
  std::size_t reads_done_ = 0;  ///< The bytes of those that succeeded.
  rpc::Request::BodyCase last_kind_ = rpc::Request::BODY_NOT_SET;
  std::uint64_t bytes_from_cache_ = 0;
};

}  // namespace keel::worker
