// Takes the place of listener.cpp in a build without its libraries.

#include "server/http/listener.h"

namespace keel::server {

Status Listener::check_available() {
  return {StatusCode::kUnsupported, "this Keel was built without Boost.Beast or zlib, so it cannot serve"};
}

Result<std::unique_ptr<Listener>> Listener::create(const Socket& /*socket*/, Handler& /*handler*/) {
  return check_available();
}

}  // namespace keel::server
