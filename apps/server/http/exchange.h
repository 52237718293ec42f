#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel::server {

inline constexpr std::size_t kMaxBodyBytes = std::size_t{16} << 20;

/// Returns whether the client is still there.
using Send = std::function<bool(std::string_view bytes)>;

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
  /// In place of the body, after the headers have gone out. Returns whether it was sent whole.
  std::function<bool(const Send& send)> stream;
};

/// One request and its reply, as the module that speaks HTTP sees them.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Some bytes, or none if the client is gone, late or beyond a limit.
  virtual std::size_t read(std::span<char> bytes) = 0;
  virtual bool write(std::string_view bytes) = 0;

  /// After the headers. A reply from here leaves the body unread.
  virtual std::optional<Reply> start(std::string_view method, std::string_view path) = 0;
  /// Whether there is room for this much more of the body.
  virtual bool may_hold(std::size_t bytes) = 0;
  virtual Reply answer(std::string body) = 0;
  /// For a request that is not proper HTTP.
  virtual Reply reject(int status) = 0;
  /// Whether the connection ends after this reply.
  virtual bool is_last() const = 0;
};

}  // namespace keel::server

/// The entry of the module that links cpp-httplib. Returns whether the connection can carry another request.
extern "C" bool keel_http_exchange(keel::server::Exchange& exchange);
