#pragma once

#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel::text {

/// The longest text that Keel reads from a file or tokenizes.
inline constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20;

/// Fails, naming the line, unless the bytes are valid UTF-8 without a NUL. UTF-16 without a byte-order mark
/// is full of NULs.
Status check_text(std::string_view text);

/// The text of a file's bytes as an editor shows it: no byte-order mark, UTF-16 and UTF-32 turned into UTF-8,
/// and CRLF (or CR, in a file with no LF) into LF. The result has passed `check_text`.
Result<std::string> decode_text_file(std::string_view bytes);

/// Reads a file or a pipe through `decode_text_file`, and drops one final newline.
Result<std::string> read_prompt_file(const std::string& path);

}  // namespace keel::text
