#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

#include "os/address.h"
#include "os/descriptor.h"

namespace keel {

/// One end of a TCP connection, or a listener. Writing to one that is closed raises no signal.
class Socket {
 public:
  /// For a numeric address.
  static Result<Socket> listen(const Address& address);
  static Result<Socket> connect(const Address& address);
  /// Waits. The connection has no delay, and ends within minutes if its peer's machine vanishes.
  Result<Socket> accept() const;

  Result<Address> own_address() const;
  Result<Address> peer_address() const;

  /// Fills all of `bytes`. Fails with kUnavailable at the stream's end, and with kIoError if no byte comes
  /// for this long.
  Status read(std::span<std::byte> bytes, std::optional<std::chrono::milliseconds> timeout = {}) const;
  /// Likewise, but returns as soon as there are any, with their number.
  Result<std::size_t> read_some(std::span<std::byte> bytes,
                                std::optional<std::chrono::milliseconds> timeout) const;
  Status write(std::span<const std::byte> bytes, std::optional<std::chrono::milliseconds> timeout = {}) const;
  /// Whether the peer has closed it, or it has been shut down. Does not wait.
  bool has_ended() const;
  /// From any thread: makes the calls that wait, and all later ones, fail.
  void shut_down() const;
  /// Hands the descriptor over to the caller.
  int release() { return descriptor_.release(); }

 private:
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}
  Status await(short event, std::optional<std::chrono::milliseconds> timeout) const;

  Descriptor descriptor_;
};

/// `Socket::has_ended` for a descriptor that has been released.
bool has_peer_left(int socket);

}  // namespace keel
