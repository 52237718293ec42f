#pragma once

#include <string>

#include "keel/base/status.h"
#include "os/descriptor.h"

namespace keel {

/// Takes flock(2) on a file, which is created if need be, without waiting. The lock excludes other
/// threads as well as other processes, and lasts until the descriptor is closed. The descriptor is
/// invalid if another has the lock. On a file system without locks, everyone gets it.
Result<Descriptor> try_lock_file(const std::string& path);

}  // namespace keel
