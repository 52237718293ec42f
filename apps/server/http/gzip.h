#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace keel::server {

/// Decompresses gzip or zlib data, but stops soon after `most` bytes. Returns nothing if the data is damaged.
std::optional<std::string> gunzip(std::string_view data, std::size_t most);

}  // namespace keel::server
