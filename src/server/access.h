#pragma once

#include "server/site.h"

namespace keel::server {

/// Who may use the server.
struct Access {
  std::vector<std::string> keys;     ///< With none, anybody may.
  std::vector<std::string> origins;  ///< Of web pages that may; "*" is any.
  /// Whether the Host header may be any name. A page can point its own name at loopback, and so pass for
  /// local.
  bool any_host = false;

  bool has_key(const RequestHead& head) const;
  /// Why the request must come from a web page that may not call; empty if it need not.
  std::string objection(const RequestHead& head) const;
  /// Tells a browser that its page may read the reply, if so.
  void add_cors_headers(const RequestHead& head, Reply& reply) const;
};

}  // namespace keel::server
