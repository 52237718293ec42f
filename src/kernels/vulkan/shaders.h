#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace keel::vulkan {

/// The SPIR-V of a shader that CMakeLists.txt names, or nothing.
std::span<const std::uint32_t> shader_code(std::string_view name);

}  // namespace keel::vulkan
