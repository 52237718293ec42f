#pragma once

#include <memory>

#include "os/socket.h"
#include "server/http/handler.h"

namespace keel::server {

/// Accepts connections, and gives each a thread, so that none can keep another waiting.
class Listener {
 public:
  /// Fails if this build cannot serve.
  static Status check_available();
  /// The socket must be listening. It and the handler must outlive the listener.
  static Result<std::unique_ptr<Listener>> create(const Socket& socket, Handler& handler);
  /// Cuts the connections that are left.
  virtual ~Listener() = default;

  /// Until the socket is shut down.
  virtual void accept_all() noexcept = 0;
  /// Lets the requests under way finish, until `is_patient` says no.
  virtual void drain(const std::function<bool()>& is_patient) noexcept = 0;
};

}  // namespace keel::server
