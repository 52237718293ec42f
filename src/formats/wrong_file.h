#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "keel/base/status.h"

namespace keel::formats {

/// Fails if the contents are what a failed download leaves behind: nothing, zeros, a web page or a Git
/// LFS pointer. The message starts with `name`.
Status check_not_placeholder(std::span<const std::byte> contents, std::string_view name);

/// What a file without GGUF's magic number is instead, and what to do about it.
Status explain_not_gguf(std::span<const std::byte> contents, std::string_view name);

/// Fails if the name is that of one piece of a file cut up for upload, such as `m.gguf.part1of2`.
Status check_not_piece(std::string_view path);

/// The failure for a file that breaks a rule of its format.
Status damaged_file(std::string_view name, std::string_view what);

}  // namespace keel::formats
