#include "rpc/ggml/server.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <list>

#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "os/socket.h"
#include "os/threads.h"
#include "rpc/ggml/session.h"

namespace keel::worker::ggml {
namespace {

constexpr std::chrono::seconds kLongestStall{60};

struct Connection final : Channel {
  explicit Connection(Socket accepted) : socket(std::move(accepted)) {}

  Status read(std::span<std::byte> bytes, bool starts_request) override {
    const bool may_idle = starts_request && std::exchange(has_spoken, true);
    return may_idle ? socket->read(bytes) : socket->read(bytes, kLongestStall);
  }
  Status write(std::span<const std::byte> bytes) override { return socket->write(bytes, kLongestStall); }
  bool has_ended() const override { return socket->has_ended(); }

  std::optional<Socket> socket;  ///< The thread's last act is to close it, under the server's mutex.
  bool has_spoken = false;
  std::thread thread;
};

class Server final : public Worker {
 public:
  Server(Address address, const Options& options, const Dialect& dialect, const DeviceOpener& cpu)
      : address_(std::move(address)), most_clients_(options.max_clients), service_(options, dialect, cpu) {}
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() override {
    is_stopping_ = true;
    if (listener_) listener_->shut_down();
    if (acceptor_.joinable()) acceptor_.join();
    std::unique_lock lock(mutex_);
    for (const Connection& connection : connections_) {
      if (connection.socket) connection.socket->shut_down();
    }
    lock.unlock();
    for (Connection& connection : connections_) connection.thread.join();
  }

  Status preload(const TensorType& /*type*/, const HostBuffer& /*bytes*/) override {
    return {StatusCode::kUnsupported, "ggml's protocol has no preloading"};
  }

  Result<Address> listen() override {
    KEEL_ASSIGN(listener_, Socket::listen(address_));
    KEEL_ASSIGN(acceptor_, start_thread([this] { accept_all(); }));
    return listener_->own_address();
  }

 private:
  void accept_all() {
    while (!is_stopping_) {
      const Status accepted = guarded([this] { return accept_one(); });
      if (accepted.ok() || is_stopping_) continue;
      log_message(LogLevel::kWarning, accepted.message());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));  // A lack of descriptors lasts.
    }
  }

  /// llama.cpp connects again at once, while its last connection may still be letting go of its memory.
  bool await_room() {
    std::unique_lock lock(mutex_);
    const auto has_room = [this] {
      connections_.remove_if([](Connection& connection) {
        if (!connection.socket) connection.thread.join();
        return !connection.socket;
      });
      return std::ssize(connections_) < most_clients_;
    };
    constexpr std::chrono::seconds kStep{1};
    for (auto waited = kStep; !closed_.wait_for(lock, kStep, has_room); waited += kStep) {
      const bool one_is_leaving = std::ranges::any_of(connections_, &Connection::has_ended);
      if (!one_is_leaving || waited >= kLongestStall || is_stopping_) return false;
    }
    return true;
  }

  Status accept_one() {
    KEEL_ASSIGN(Socket socket, listener_->accept());
    if (!await_room()) {
      // Before the socket closes, so that whoever was refused finds the cause in the log.
      log_failure(LogLevel::kWarning,
                  error(StatusCode::kUnavailable, "refused a client: there are {} already", most_clients_)
                      .with_cause(Cause::kTooManyClients));
      return {};
    }
    std::list<Connection> fresh;
    Connection& connection = fresh.emplace_back(std::move(socket));
    KEEL_ASSIGN(connection.thread, start_thread([this, &connection] { serve(connection); }));
    connections_.splice(connections_.end(), fresh);
    return {};
  }

  void serve(Connection& connection) noexcept {
    const Status outcome = guarded([&] {
      const Result<Address> peer = connection.socket->peer_address();
      if (!peer.ok()) return peer.status().within("disconnected a client");
      return guarded([&] { return Session(service_, connection, peer->host).serve(); })
          .within("disconnected " + peer->text());
    });
    if (!outcome.ok() && !is_stopping_) log_failure(LogLevel::kWarning, outcome);
    // Only closing releases a client that is blocked in sending.
    const std::lock_guard lock(mutex_);
    connection.socket.reset();
    closed_.notify_one();
  }

  Address address_;
  int most_clients_;
  Service service_;
  std::optional<Socket> listener_;
  std::atomic<bool> is_stopping_ = false;
  std::thread acceptor_;
  std::mutex mutex_;
  std::condition_variable closed_;
  std::list<Connection> connections_;  ///< Only the acceptor changes it.
};

}  // namespace

Result<std::unique_ptr<Worker>> create_worker(const Address& address, const Options& options,
                                              const Dialect& dialect, const DeviceOpener& cpu) {
  KEEL_ASSIGN(const std::vector<Address> numeric, address.resolve());
  if (!numeric.front().is_loopback() && !options.insecure) {
    return error(kInvalid, "other machines can reach {}, and ggml's protocol has no secret.", address.text())
        .with_cause(Cause::kExposedGgmlWorker);
  }
  for (const DeviceOpener& open : options.devices) KEEL_TRY(open().status());
  return std::make_unique<Server>(numeric.front(), options, dialect, cpu);
}

}  // namespace keel::worker::ggml
