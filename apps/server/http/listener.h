#pragma once

#include <list>
#include <thread>

#include "server/http/connection.h"

namespace keel::server {

/// Fails, saying what to install, if cpp-httplib is missing.
Result<HttpModule> load_http_module();

/// Accepts connections, and gives each a thread, so that none can keep another waiting.
class Listener {
 public:
  static constexpr std::size_t kMaxConnections = 768;

  /// The socket must be listening. It and the handler must outlive this.
  Listener(const Socket& socket, HttpModule http, Handler& handler)
      : socket_(socket), http_(http), handler_(handler) {}
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  /// Cuts the connections that are left.
  ~Listener();

  /// Until the socket is shut down.
  void accept_all() noexcept;
  /// Lets the requests under way finish, until `is_patient` says no.
  void drain(const std::function<bool()>& is_patient) noexcept;

 private:
  struct Client {
    Client(Socket socket, Handler& handler) : connection(std::move(socket), handler) {}
    Connection connection;
    std::thread thread;
  };

  Status accept_one();
  void forget_finished();
  /// Drops the oldest connection that is not being answered, and waits for its thread to end.
  bool make_room();

  const Socket& socket_;
  HttpModule http_;
  Handler& handler_;
  std::list<Client> clients_;
};

}  // namespace keel::server
