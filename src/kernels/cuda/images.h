#pragma once

#include <string_view>

namespace keel::cuda {

/// The fat binary of a module: "common", or the name of a weight type. Null if there is none.
const void* module_image(std::string_view name);

}  // namespace keel::cuda
