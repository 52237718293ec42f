#pragma once

#include "formats/metadata.h"
#include "keel/base/status.h"
#include "tokenizer/tokenizer.h"

namespace keel::models {

/// The tokenizer that the `tokenizer.ggml.*` keys describe. It keeps no reference to the metadata.
/// Fails with kNotFound if the model has none.
Result<text::Tokenizer> load_tokenizer(const formats::Metadata& metadata);

}  // namespace keel::models
