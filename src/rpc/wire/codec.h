#pragma once

#include <string>
#include <vector>

#include "keel/device/device_types.h"
#include "rpc/wire/worker.pb.h"

// Keel's types as the protocol's. Unpacking trusts nothing.

namespace keel::wire {

void pack(const Graph& graph, rpc::Graph& out);
/// Builds it anew, so that it has passed every check of GraphBuilder.
Result<Graph> unpack(const rpc::Graph& graph);

/// Without the contents.
void pack(const StorageRequest& request, rpc::Storage& out);
/// The request points into `storage` and `uses`.
Result<StorageRequest> unpack(const rpc::Storage& storage, std::vector<Use>& uses);

void pack(const DeviceInfo& device, rpc::Device& out);
DeviceInfo unpack(const rpc::Device& device);

}  // namespace keel::wire
