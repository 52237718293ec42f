#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel {

/// Hands a status, as a message, from a child to its parent.
using StatusSink = std::function<void(const Status&)>;

/// Runs `body` in a forked copy of this process, which must have only one thread. Each status that it
/// sends goes to `receive`, whose failure kills the child and is returned.
///
/// The result is empty if `body` returned, and else says what happened, such as "exited with status 1". A
/// child that sends nothing for `timeout` is killed.
Result<std::string> run_in_child(const std::function<void(const StatusSink& send)>& body,
                                 const std::function<Status(const Status&)>& receive,
                                 std::chrono::seconds timeout);

}  // namespace keel
