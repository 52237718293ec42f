#include "os/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/errors.h"
#include "base/strings.h"

namespace keel {

Result<Address> Address::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto belongs = [&](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') ||
           std::string_view(bracketed ? ".-_:%" : ".-_").find(letter) != std::string_view::npos;
  };
  const std::optional<std::uint16_t> port =
      colon == std::string_view::npos ? std::nullopt : parse_number<std::uint16_t>(text.substr(colon + 1));
  if (port && !host.empty() && std::all_of(host.begin(), host.end(), belongs))
    return Address{std::string(host), *port};
  return error(kInvalid, "'{}' is not HOST:PORT, such as 192.168.1.20:50052 or [::1]:50052", printable(text));
}

std::string Address::text() const {
  return is_ipv6() ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

Result<std::vector<Address>> Address::resolve() const {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int failure = getaddrinfo(host.c_str(), nullptr, &hints, &first);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      std::array<char, NI_MAXHOST> name{};
      if (entry->ai_family == family && getnameinfo(entry->ai_addr, entry->ai_addrlen, name.data(),
                                                    name.size(), nullptr, 0, NI_NUMERICHOST) == 0)
        found.push_back({name.data(), port});
    }
  }
  if (!found.empty()) return found;
  return error(StatusCode::kUnavailable, "cannot find the host {}: {}", host, gai_strerror(failure));
}

}  // namespace keel
