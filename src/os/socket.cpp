#include "os/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>

#include "base/errors.h"
#include "base/strings.h"

namespace keel {
namespace {

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

void tune_connection(const Descriptor& socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

/// Makes a socket, and calls `attach(socket, address, size)` like bind or connect.
template <class Attach>
Result<Descriptor> open_socket(const Address& address, std::string_view action, Attach attach) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found) != 0)
    return error(kInvalid, "{} is not a numeric address", address.text());
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const std::string what = fmt::format("cannot {} {}", action, address.text());
  Descriptor made(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!made.valid() || !attach(made, found->ai_addr, found->ai_addrlen)) return system_failure(errno, what);
  return made;
}

Result<Address> address_from(const Descriptor& socket, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  if (get(socket.get(), address, &size) != 0) return system_failure(errno, "cannot tell a socket's address");
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return Address{host.data(), parse_number<std::uint16_t>(port.data()).value_or(0)};
}

Status connection_ended() { return {StatusCode::kUnavailable, "the connection has ended"}; }

}  // namespace

Result<Socket> Socket::listen(const Address& address) {
  const auto attach = [](const Descriptor& socket, const sockaddr* where, socklen_t size) {
    set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    return bind(socket.get(), where, size) == 0 && ::listen(socket.get(), SOMAXCONN) == 0;
  };
  KEEL_ASSIGN(Descriptor socket, open_socket(address, "listen on", attach));
  return Socket(std::move(socket));
}

Result<Socket> Socket::connect(const Address& address) {
  const auto attach = [](const Descriptor& socket, const sockaddr* where, socklen_t size) {
    tune_connection(socket);
    return ::connect(socket.get(), where, size) == 0;
  };
  KEEL_ASSIGN(Descriptor socket, open_socket(address, "connect to", attach));
  return Socket(std::move(socket));
}

Result<Socket> Socket::accept() const {
  Descriptor connection(accept4(descriptor_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!connection.valid()) return system_failure(errno, "cannot accept a connection");
  tune_connection(connection);
  return Socket(std::move(connection));
}

Result<Address> Socket::own_address() const { return address_from(descriptor_, getsockname); }
Result<Address> Socket::peer_address() const { return address_from(descriptor_, getpeername); }

Status Socket::await(short event, std::optional<std::chrono::milliseconds> timeout) const {
  if (errno == EINTR) return {};
  if (errno != EAGAIN) return connection_ended();
  pollfd wanted{descriptor_.get(), event};
  if (poll(&wanted, 1, timeout ? static_cast<int>(timeout->count()) : -1) != 0) return {};
  return error(StatusCode::kIoError, "the other end has stalled for {} ms", timeout->count());
}

Result<std::size_t> Socket::read_some(std::span<std::byte> bytes,
                                      std::optional<std::chrono::milliseconds> timeout) const {
  for (;;) {
    const ssize_t count = recv(descriptor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count > 0) return static_cast<std::size_t>(count);
    KEEL_TRY(count == 0 ? connection_ended() : await(POLLIN, timeout));
  }
}

Status Socket::read(std::span<std::byte> bytes, std::optional<std::chrono::milliseconds> timeout) const {
  while (!bytes.empty()) {
    KEEL_ASSIGN(const std::size_t count, read_some(bytes, timeout));
    bytes = bytes.subspan(count);
  }
  return {};
}

Status Socket::write(std::span<const std::byte> bytes,
                     std::optional<std::chrono::milliseconds> timeout) const {
  while (!bytes.empty()) {
    const ssize_t count = send(descriptor_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) KEEL_TRY(await(POLLOUT, timeout));
    if (count > 0) bytes = bytes.subspan(count);
  }
  return {};
}

bool Socket::has_ended() const { return has_peer_left(descriptor_.get()); }

bool has_peer_left(int socket) {
  pollfd request{.fd = socket, .events = POLLRDHUP};
  return poll(&request, 1, 0) > 0;
}

void Socket::shut_down() const { shutdown(descriptor_.get(), SHUT_RDWR); }

}  // namespace keel
