#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel {

/// The contents of the note that `owner` left in a shared library, read without loading it. Fails if the
/// file is no library of this machine's kind, or is cut short, which would crash the loader.
Result<std::optional<std::string>> read_elf_note(const std::string& path, std::string_view owner);

}  // namespace keel
