#include "server/http/listener.h"

#include <algorithm>

#include "os/shared_library.h"
#include "os/threads.h"

namespace keel::server {
namespace {

constexpr std::chrono::milliseconds kPause{20};

}  // namespace

Result<HttpModule> load_http_module() {
  const std::optional<std::string> path = find_module("http");
  if (!path)
    return Status(StatusCode::kUnsupported, "this Keel was built without cpp-httplib, so it cannot serve");
  const Result<SharedLibrary> module =
      SharedLibrary::open_for({path->c_str()}, "serving needs cpp-httplib", "libcpp-httplib-dev");
  KEEL_TRY(module.status());
  HttpModule entry = nullptr;
  KEEL_TRY(module->bind("keel_http_exchange", entry));
  return entry;
}

Listener::~Listener() {
  for (Client& client : clients_) client.connection.cut();
  for (Client& client : clients_) client.thread.join();
}

void Listener::forget_finished() {
  for (Client& client : clients_) {
    if (client.connection.stage() == Connection::Stage::kOver) client.thread.join();
  }
  clients_.remove_if([](const Client& client) { return !client.thread.joinable(); });
}

bool Listener::make_room() {
  const auto oldest = std::ranges::find_if(clients_, [](const Client& client) {
    return client.connection.stage() != Connection::Stage::kAnswering;
  });
  if (oldest == clients_.end()) return false;
  oldest->connection.cut();
  oldest->thread.join();  // A burst of connections arrives faster than threads end.
  clients_.erase(oldest);
  return true;
}

Status Listener::accept_one() {
  Result<Socket> socket = socket_.accept();
  forget_finished();
  KEEL_TRY(socket.status());
  if (clients_.size() >= kMaxConnections && !make_room()) return {};
  std::list<Client> fresh;
  Client& client = fresh.emplace_back(*std::move(socket), handler_);
  KEEL_ASSIGN(client.thread, start_thread([&client, http = http_] { client.connection.serve(http); }));
  clients_.splice(clients_.end(), fresh);
  return {};
}

void Listener::accept_all() noexcept {
  for (;;) {
    if (guarded([this] { return accept_one(); }).ok()) continue;
    if (socket_.has_ended()) return;
    make_room();  // Descriptors, threads or memory have run out.
    std::this_thread::sleep_for(kPause);
  }
}

void Listener::drain(const std::function<bool()>& is_patient) noexcept {
  for (; !clients_.empty() && is_patient(); std::this_thread::sleep_for(kPause)) {
    for (Client& client : clients_) client.connection.retire();
    forget_finished();
  }
}

}  // namespace keel::server
