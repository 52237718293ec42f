#pragma once

#include <string>
#include <string_view>

namespace keel::gpu {

/// The text of a kernel's file as it was at build time, by its path in `src`; or nothing.
std::string_view embedded_file(std::string_view name);

/// The text of KERNEL.cl, with the files that it includes in place, each once. It needs a prelude.
std::string kernel_source(std::string_view kernel);

}  // namespace keel::gpu
