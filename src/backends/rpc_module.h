#pragma once

#include "keel/device/backend.h"
#include "os/shared_library.h"

// The `remote` backend and the worker are in a module beside libkeel. It is loaded on first use, so that all
// else builds and starts without gRPC.

namespace keel {

Result<SharedLibrary> load_rpc_module();

/// Opens what `list_remote_devices` finds. It lists nothing itself.
const backend::Driver& rpc_driver();

}  // namespace keel
