#pragma once

#include <map>
#include <string>

#include "server/dispatcher.h"

namespace keel::server {

/// In Prometheus's text format. `replies` counts those of each HTTP status. A model's samples have its name
/// as a label, unless that is empty.
std::string write_metrics(const std::map<std::string, Activity>& models,
                          const std::map<int, std::uint64_t>& replies);

}  // namespace keel::server
