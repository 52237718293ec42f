#pragma once

#include "server/http/handler.h"

namespace keel::server {

/// Who may use the server.
struct Access {
  std::vector<std::string> keys;     ///< With none, anybody may.
  std::vector<std::string> origins;  ///< Of web pages that may; "*" is any.
  /// What the Host header may be, besides loopback's own names; "*" is any. A page can point its name at
  /// loopback.
  std::vector<std::string> hosts;

  /// The position of the request's key among `keys`, or 0 if there are none. Nothing if its key is wrong.
  std::optional<std::size_t> find_key(const RequestHead& head) const;
  /// Why the request must come from a web page that may not call; empty if it need not.
  std::string objection(const RequestHead& head) const;
  /// Tells a browser that its page may read the reply, if so.
  void add_cors_headers(const RequestHead& head, Reply& reply) const;
};

}  // namespace keel::server
