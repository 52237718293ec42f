#pragma once

#include <memory>

#include "backends/remote/connection.h"
#include "keel/device/backend.h"

namespace keel::remote {

/// Gathers commands into one message until the front end waits for one of them, or the message is full. So
/// the writes, the run and the read of a token cost one round trip.
std::unique_ptr<backend::Queue> make_queue(Connection& connection);

}  // namespace keel::remote
