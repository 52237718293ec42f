#pragma once

#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel::text {

/// The longest text that Keel reads from a file or tokenizes.
inline constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;

/// The text of a file's bytes as an editor shows it: no byte-order mark, UTF-16 and UTF-32 turned
/// into UTF-8, and CRLF (or CR, in a file with no LF) into LF. Anything else, invalid UTF-8 included,
/// stays as it is. UTF-16 without a byte-order mark is refused where it can be recognised.
Result<std::string> decode_text_file(std::string_view bytes);

/// Reads a file or a pipe through `decode_text_file`, and drops one final newline. Invalid UTF-8
/// is logged as a warning.
Result<std::string> read_prompt_file(const std::string& path);

}  // namespace keel::text
