#pragma once

#include <chrono>
#include <string_view>

namespace keel {

/// Returns a descriptor on which `write_within` cannot block. For a terminal, that is a new one, which stays
/// open: making the old one non-blocking would affect the shell too.
int for_lossy_output(int descriptor) noexcept;

/// Writes up to 4,096 bytes. Returns false if there was no room for some of them within the timeout.
bool write_within(int descriptor, std::string_view bytes, std::chrono::milliseconds timeout) noexcept;

}  // namespace keel
