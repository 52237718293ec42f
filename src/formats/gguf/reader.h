#pragma once

#include <string>

#include "formats/model_file.h"

namespace keel::formats {

/// Maps a GGUF file of version 2 or 3 and either byte order, or the whole set that it is a shard of.
/// Time and memory are linear in the headers.
Result<ModelFile> open_gguf(const std::string& path);

}  // namespace keel::formats
