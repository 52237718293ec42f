#pragma once

#include "keel/base/status.h"
#include "keel/graph/graph.h"
#include "rpc/wire/worker.pb.h"

// Carries the attributes that the table of ops lists for an op. An attribute travels in the field of
// rpc::Node that has its name. If there is none it travels in the list `attributes`, so a new one needs no
// new field.

namespace keel::wire {

void pack_attributes(const Node& node, rpc::Node& out);
/// The op must exist. GraphBuilder checks the values further.
Result<Attributes> unpack_attributes(Op op, const rpc::Node& packed);

}  // namespace keel::wire
