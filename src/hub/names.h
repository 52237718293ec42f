#pragma once

#include <string>
#include <string_view>

#include "keel/base/status.h"

// Names from the user and from the server become paths and URLs only after these checks.

namespace keel::hub {

struct ModelName {
  std::string repository;         ///< "OWNER/NAME", or the bare "NAME" of the hub's oldest models.
  std::string quant;              ///< Empty for the default.
  std::string revision = "main";  ///< A branch, a tag or a commit.
};

/// Parses OWNER/NAME[@REVISION][:QUANT].
Result<ModelName> parse_model_name(std::string_view text);

/// Whether a path stays inside the folder that it is relative to, and can be printed.
bool is_safe_path(std::string_view path);

/// Whether the text is one word of letters, digits, '-' and '_', as commits and blobs are named.
bool is_safe_id(std::string_view id);

/// Percent-encodes a path for a URL, keeping its slashes unless it is to be `one_segment` of the URL.
std::string encode_path(std::string_view path, bool one_segment = false);

}  // namespace keel::hub
