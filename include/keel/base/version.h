#pragma once

#include <string_view>

/// The version of these headers.
#define KEEL_VERSION "0.2.0"

namespace keel {

/// The version of the loaded library, as "MAJOR.MINOR.PATCH".
std::string_view version() noexcept;

}  // namespace keel
