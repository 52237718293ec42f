#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

namespace keel::formats {

/// Parses the contents of a JSON file as Json::parse does. If the file is empty, a web page or a Git LFS
/// pointer, the failure says so.
Result<Json> parse_json_file(std::string_view contents, std::string_view name);
Result<Json> read_json_file(const std::string& path);

}  // namespace keel::formats
