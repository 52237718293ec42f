#pragma once

#include "server/model_pool.h"

// What the server tells of its models.

namespace keel::server {

/// Why the model cannot answer now. It is empty if it can.
std::string trouble_of(const Activity& activity);

/// An entry of /v1/models. `created` is in seconds since 1970.
JsonValue describe_entry(const ModelPool::Entry& entry, std::int64_t created, bool is_for_anthropic);

/// The reply to /status: each model, with its devices and its counts if it is loaded.
JsonValue describe_status(std::span<const ModelPool::Entry> entries);

}  // namespace keel::server
