#pragma once

#include <map>
#include <string>

#include "server/dispatcher.h"

namespace keel::server {

/// In Prometheus's text format. `replies` counts those of each HTTP status.
std::string write_metrics(const Activity& activity, const std::map<int, std::uint64_t>& replies);

}  // namespace keel::server
