#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

namespace keel {

/// HOST:PORT, with an IPv6 host in brackets.
struct Address {
  std::string host;
  std::uint16_t port = 0;

  /// Fails with kInvalidArgument.
  static Result<Address> parse(std::string_view text);
  std::string text() const;

  /// The numeric addresses of the host, IPv4 first. There is at least one.
  Result<std::vector<Address>> resolve() const;
  /// These two are for a numeric address.
  bool is_ipv6() const { return host.find(':') != std::string::npos; }
  bool is_loopback() const { return host.starts_with("127.") || host == "::1"; }
};

}  // namespace keel
