#pragma once

#include "server/http/exchange.h"

namespace keel::server {

struct RequestHead {
  std::string method;
  std::string path;
  std::string raw;  ///< The request line and the headers, as they were sent.

  /// For a name in lower case; empty if there is none. cpp-httplib's own would undo what looks like %20.
  std::string_view header(std::string_view name) const;
};

/// Returns whether the client has gone. Does not wait.
using HasLeft = std::function<bool()>;

/// What a server serves. Many threads call it at once.
class Handler {
 public:
  virtual ~Handler() = default;

  /// The reply, unless the request is a POST whose body is needed.
  virtual std::optional<Reply> start(const RequestHead& head) = 0;
  virtual Reply answer(const RequestHead& head, std::string body, HasLeft has_left) = 0;
  virtual Reply refuse(const RequestHead& head, int status, std::string_view why) = 0;
};

}  // namespace keel::server
