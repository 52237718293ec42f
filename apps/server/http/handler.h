#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::server {

struct RequestHead {
  std::string method;
  std::string path;                                         ///< As it was sent, but without its query.
  std::map<std::string, std::string, std::less<>> headers;  ///< By their names in lower case.
  std::string query;                                        ///< What follows the question mark.

  /// Empty if there is none.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? std::string_view(found->second) : std::string_view();
  }
};

/// Returns whether the client is still there.
using Send = std::function<bool(std::string_view bytes)>;
/// Returns whether the client has gone. Does not wait.
using HasLeft = std::function<bool()>;

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
  /// In place of the body, after the headers have gone out. Returns whether it was sent whole.
  std::function<bool(const Send& send)> stream;
};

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
