#include "server/http/listener.h"

#include <algorithm>
#include <list>

#include "os/threads.h"
#include "server/http/connection.h"

namespace keel::server {
namespace {

constexpr std::chrono::milliseconds kPause{20};
constexpr std::size_t kMaxConnections = 768;

class BeastListener final : public Listener {
 public:
  BeastListener(const Socket& socket, Handler& handler) : socket_(socket), handler_(handler) {}
  BeastListener(const BeastListener&) = delete;
  BeastListener& operator=(const BeastListener&) = delete;

  ~BeastListener() override {
    for (Client& client : clients_) client.connection.cut();
    for (Client& client : clients_) client.thread.join();
    work_.reset();
    if (io_thread_.joinable()) io_thread_.join();
  }

  Status start() {
    KEEL_ASSIGN(const Address address, socket_.own_address());
    if (address.host.find(':') != std::string::npos) protocol_ = asio::ip::tcp::v6();
    const asio::ip::tcp::socket first(
        io_, protocol_);  // This opens the context's own descriptors while there are some.
    const auto run = [this] {
      io_.run();
      return Status();
    };
    // An exception ends only the operation that it came from.
    KEEL_ASSIGN(io_thread_, start_thread([run] {
                  while (!guarded(run).ok()) continue;
                }));
    return {};
  }

  void accept_all() noexcept override {
    for (;;) {
      if (guarded([this] { return accept_one(); }).ok()) continue;
      if (socket_.has_ended()) return;
      make_room();  // Descriptors, threads or memory have run out.
      std::this_thread::sleep_for(kPause);
    }
  }

  void drain(const std::function<bool()>& is_patient) noexcept override {
    for (; !clients_.empty() && is_patient(); std::this_thread::sleep_for(kPause)) {
      for (Client& client : clients_) client.connection.retire();
      forget_finished();
    }
  }

 private:
  struct Client {
    Client(asio::ip::tcp::socket socket, Handler& handler) : connection(std::move(socket), handler) {}
    Connection connection;
    std::thread thread;
  };

  void forget_finished() {
    for (Client& client : clients_) {
      if (client.connection.stage() == Connection::Stage::kOver) client.thread.join();
    }
    clients_.remove_if([](const Client& client) { return !client.thread.joinable(); });
  }

  /// Drops the oldest connection that is not being answered, and waits for its thread to end.
  bool make_room() {
    const auto oldest = std::ranges::find_if(clients_, [](const Client& client) {
      return client.connection.stage() != Connection::Stage::kAnswering;
    });
    if (oldest == clients_.end()) return false;
    oldest->connection.cut();
    oldest->thread.join();  // A burst of connections arrives faster than threads end.
    clients_.erase(oldest);
    return true;
  }

  Status accept_one() {
    Result<Socket> accepted = socket_.accept();
    forget_finished();
    KEEL_TRY(accepted.status());
    if (clients_.size() >= kMaxConnections && !make_room()) return {};
    std::list<Client> fresh;
    Client& client = fresh.emplace_back(asio::ip::tcp::socket(io_, protocol_, accepted->release()), handler_);
    KEEL_ASSIGN(client.thread, start_thread([&client] { client.connection.serve(); }));
    clients_.splice(clients_.end(), fresh);
    return {};
  }

  const Socket& socket_;
  Handler& handler_;
  asio::ip::tcp protocol_ = asio::ip::tcp::v4();
  asio::io_context io_;
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
  std::thread io_thread_;
  std::list<Client> clients_;
};

}  // namespace

Status Listener::check_available() { return {}; }

Result<std::unique_ptr<Listener>> Listener::create(const Socket& socket, Handler& handler) {
  auto listener = std::make_unique<BeastListener>(socket, handler);
  KEEL_TRY(listener->start());
  return std::unique_ptr<Listener>(std::move(listener));
}

}  // namespace keel::server
