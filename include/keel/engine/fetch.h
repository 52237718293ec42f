#pragma once

#include <string>
#include <string_view>

#include "keel/base/progress.h"
#include "keel/base/status.h"

namespace keel {

/// Finds the model `OWNER/NAME[:QUANT]` in the Hugging Face cache, downloading what is missing, and
/// returns the path to open: a GGUF file or a model folder. Waits.
///
/// A model that Keel cannot run is refused before its weights are fetched. A download that fails or
/// is cancelled resumes on the next call, and a cached model needs no network. Several threads and
/// processes may fetch at once.
Result<std::string> fetch_model(std::string_view name, const ProgressCallback& progress = {}) noexcept;

}  // namespace keel
