#include "relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <stdexcept>
#include <utility>

namespace keel::test {
namespace {

sockaddr_in loopback(int port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }

Descriptor new_socket() { return Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

}  // namespace

Relay::Relay(int worker_port) : listener_(new_socket()), worker_port_(worker_port) {
  sockaddr_in local = loopback(0);
  socklen_t size = sizeof local;
  auto* name = reinterpret_cast<sockaddr*>(&local);
  if (bind(listener_.get(), name, size) != 0 || listen(listener_.get(), 64) != 0 ||
      getsockname(listener_.get(), name, &size) != 0) {
    throw std::runtime_error("the relay cannot listen");
  }
  address_ = "127.0.0.1:" + std::to_string(ntohs(local.sin_port));
  acceptor_ = std::thread([this] { accept_all(); });
}

Relay::~Relay() {
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
  cut();
  passages_.clear();
}

std::string Relay::transcript() {
  const std::lock_guard lock(mutex_);
  return transcript_;
}

void Relay::after(Direction direction, std::size_t count, std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  watched_ = direction;
  threshold_ = bytes_[direction] + count;
  at_threshold_ = std::move(action);
}

void Relay::on_next_connection(std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  at_connection_ = std::move(action);
}

void Relay::cut() {
  const std::lock_guard lock(mutex_);
  for (const Passage& passage : passages_) {
    shutdown(passage.client.get(), SHUT_RDWR);
    shutdown(passage.worker.get(), SHUT_RDWR);
  }
}

void Relay::accept_all() {
  for (;;) {
    Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!client.valid()) return;
    std::unique_lock lock(mutex_);
    const std::function<void()> action = std::exchange(at_connection_, nullptr);
    lock.unlock();
    if (action) action();

    Descriptor worker = new_socket();
    const sockaddr_in remote = loopback(worker_port_);
    if (connect(worker.get(), reinterpret_cast<const sockaddr*>(&remote), sizeof remote) != 0) continue;
    const int ends[] = {client.get(), worker.get()};
    const int on = 1;
    for (const int end : ends) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    lock.lock();
    passages_.push_back({std::move(client), std::move(worker),
                         std::jthread([=, this] { pass_on(ends[0], ends[1], kToWorker); }),
                         std::jthread([=, this] { pass_on(ends[1], ends[0], kToClient); })});
  }
}

void Relay::pass_on(int from, int to, Direction direction) {
  std::string chunk(1 << 16, '\0');
  for (ssize_t count = 0; (count = recv(from, chunk.data(), chunk.size(), 0)) > 0;) {
    std::unique_lock lock(mutex_);
    if (records_) transcript_.append(chunk.data(), count);
    const bool is_due = (bytes_[direction] += count) > threshold_ && direction == watched_;
    const std::function<void()> action = is_due ? std::exchange(at_threshold_, nullptr) : nullptr;
    lock.unlock();
    if (action) action();
    if (send(to, chunk.data(), count, MSG_NOSIGNAL) != count) break;
  }
  shutdown(from, SHUT_RDWR);
  shutdown(to, SHUT_RDWR);
}

}  // namespace keel::test
