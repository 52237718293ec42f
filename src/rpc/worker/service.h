#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "rpc/wire/link.h"
#include "rpc/wire/worker.pb.h"
#include "rpc/worker/options.h"
#include "rpc/worker/served_devices.h"
#include "rpc/worker/weight_cache.h"

namespace keel::worker {

/// Admits clients, and serves each on a thread of its own, whatever carries their messages.
class Service {
 public:
  /// Requests that a link may hold while one is carried out.
  static constexpr std::size_t kInbox = 6;
  /// Connections beyond `max_clients`, for those that have yet to be greeted or refused.
  static constexpr std::size_t kMaxUnauthenticated = 32;
  static constexpr wire::Seconds kGreetingTime{5};

  /// A client must show `proof`, unless that is empty.
  static Result<std::unique_ptr<Service>> create(const Options& options, std::string proof);
  ~Service() { stop(); }

  std::size_t max_clients() const { return max_clients_; }
  WeightCache* cache() { return cache_ ? &*cache_ : nullptr; }

  /// Does not wait.
  void admit(const std::shared_ptr<wire::Link>& link, const std::string& peer) noexcept;
  /// Keeps the heartbeats going. False if there is no connection.
  bool tick() noexcept;
  /// Disconnects everyone, admits no more, and waits.
  void stop() noexcept;

 private:
  struct Connection {
    std::shared_ptr<wire::Link> link;  ///< Null once the thread has nothing more to do.
    std::string peer;
    std::string session;  ///< Not empty while it counts as a client.
    std::thread thread;
  };

  Service(const Options& options, std::string proof, std::string instance);
  void serve(Connection& connection) noexcept;
  Status handle_connection(Connection& connection, wire::Link& link);
  Status check(const rpc::Hello& hello) const;
  /// Returns the session's name.
  Result<std::string> open_session(Connection& connection);
  void close_session(Connection& connection) noexcept;
  void evict(const std::string& session);
  /// Returns the reply, if any, and sets the line for the log. Both are to go out once everything is freed.
  Result<rpc::Reply> run_session(Connection& connection, wire::Link& link, const rpc::Hello& hello,
                                 rpc::Reply greeting, std::string& closing_line);

  std::size_t max_clients_;
  std::uint64_t quota_;
  std::string proof_;
  ServedDevices devices_;
  std::optional<WeightCache> cache_;

  std::mutex mutex_;
  std::condition_variable session_closed_;
  std::list<Connection> connections_;
  std::size_t clients_ = 0;
  bool stopping_ = false;
};

}  // namespace keel::worker
