#pragma once

#include <span>
#include <string>
#include <string_view>

#include "keel/base/progress.h"
#include "keel/base/status.h"
#include "keel/engine/metadata_override.h"

namespace keel {

/// Finds the model `OWNER/NAME[@REVISION][:QUANT]` in the Hugging Face cache, downloading what is missing,
/// and returns the path to open: a GGUF file or a model folder. Waits.
///
/// A model that Keel cannot run is refused before its weights are fetched. A download that fails or
/// is cancelled resumes on the next call, and a cached model needs no network. Several threads and
/// processes may fetch at once. `overrides` are those with which the model will be opened.
Result<std::string> fetch_model(std::string_view name, const ProgressCallback& progress = {},
                                std::span<const MetadataOverride> overrides = {}) noexcept;

}  // namespace keel
