#pragma once

#include <cstddef>
#include <span>

#include "keel/base/status.h"

namespace keel::comm {

/// Carries messages between processes. Those from one rank to another arrive in order.
class Network {
 public:
  struct Send {
    std::size_t to = 0;
    std::span<const std::byte> bytes;
  };
  struct Receive {
    std::size_t from = 0;
    std::span<std::byte> bytes;  ///< Exactly as long as the message.
  };

  virtual ~Network() = default;
  virtual std::size_t rank() const = 0;
  virtual std::size_t size() const = 0;

  /// Starts them all, and waits for them all. Fails if a peer is gone; after that, nothing may be called.
  virtual Status transfer(std::span<const Send> sends, std::span<const Receive> receives) = 0;
  /// Waits for every rank to leave.
  virtual Status leave() = 0;
  /// After `leave`. Unlike that, it cannot tell that a rank has stopped, and may then wait forever.
  virtual Status shut_down() { return {}; }
};

}  // namespace keel::comm
