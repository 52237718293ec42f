#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "hub/reporter.h"
#include "hub/settings.h"
#include "keel/base/status.h"

namespace keel::hub {

struct Response {
  int code = 0;
  std::map<std::string, std::string, std::less<>> headers;  ///< Under lower-case names.
  std::string redirect;                                     ///< An absolute URL, if there is one.
  std::string error_text;                                   ///< The start of a body that is not a success.

  bool successful() const { return code >= 200 && code < 300; }
  /// Empty if absent.
  std::string_view header(std::string_view name) const;
};

/// Takes the next piece of a successful response's body, and says whether it wants more.
using BodySink = std::function<Result<bool>(const Response&, std::string_view piece)>;

struct Request {
  std::string url;
  std::string token;
  std::string range;  ///< "FIRST-" or "FIRST-LAST"; empty for everything.
  Seconds timeout{};  ///< How long the server may stay silent.
  BodySink sink;      ///< Without one, the request is HEAD.
};

/// How a request ended. Any complete response is a success here, whatever its code.
struct Outcome {
  Status status;
  bool transient = false;  ///< The same request may well succeed later.
  Response response;
};

/// Makes HTTP requests, one at a time, over connections that it keeps. It follows no redirect.
class Http {
 public:
  static Result<Http> create(const Settings& settings, Reporter& reporter);

  Outcome send(const Request& request);

  /// "scheme://host:port" in lower case, which leaves out passwords and signatures. Fails unless the
  /// URL is http or https.
  static Result<std::string> origin_of(const std::string& url);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;
  Http(Handle handle, const Settings& settings, Reporter& reporter)
      : handle_(std::move(handle)), settings_(settings), reporter_(reporter) {}

  Handle handle_;
  const Settings& settings_;
  Reporter& reporter_;
};

}  // namespace keel::hub
