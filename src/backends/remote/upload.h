#pragma once

#include <memory>

#include "backends/remote/digest_cache.h"
#include "backends/remote/handles.h"

namespace keel::remote {

/// Makes a storage on the worker and streams the contents into it, piece by piece. A worker with a cache is
/// first offered the digests of a weight's pieces, and gets only those that it lacks. Waits.
Result<std::unique_ptr<Storage>> upload(Connection& connection, const StorageRequest& request,
                                        DigestCache& cache);

}  // namespace keel::remote
