#pragma once

#include "base/json.h"
#include "formats/metadata.h"

namespace keel::models {

/// Translates the fields of a generation_config.json into GGUF's `general.sampling.*` keys, suppressed tokens
/// and end tokens. A field that would change the text and that Keel cannot apply is refused by name. The
/// limits on an answer's length are left to the caller. `metadata` must already hold the token list, if there
/// is one.
Status import_hf_generation(const Json& generation, std::int64_t context_length, formats::Metadata& metadata);

}  // namespace keel::models
