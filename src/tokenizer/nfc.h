#pragma once

#include <string>
#include <string_view>

namespace keel::text {

/// Unicode's normal form C. Invalid UTF-8 stays as it is, and marks are sorted in runs of at most 256.
std::string to_nfc(std::string_view text);

}  // namespace keel::text
