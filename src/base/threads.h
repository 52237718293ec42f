#pragma once

#include <system_error>
#include <thread>
#include <utility>

#include "base/errors.h"

namespace keel {

/// Starts a thread, whose body must not throw.
template <class Body>
Result<std::thread> start_thread(Body body) {
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error&) {
    return error(StatusCode::kOutOfMemory,
                 "cannot start a thread: out of memory, or at the limit on processes. Use fewer threads.");
  }
}

}  // namespace keel
