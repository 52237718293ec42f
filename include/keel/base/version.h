#pragma once

#include <string_view>

namespace keel {

/// The version of the loaded library, as "MAJOR.MINOR.PATCH".
std::string_view version() noexcept;

}  // namespace keel
