#pragma once

#include "formats/metadata.h"
#include "keel/engine/sampler.h"

namespace keel::engine {

/// Keel's defaults with the model's `general.sampling.*` keys applied, and a ban for each of its suppressed
/// tokens. A key that asks for a sampler that Keel lacks is refused by name.
Result<SamplerOptions> sampling_defaults(const formats::Metadata& metadata, std::int64_t vocab_size);

}  // namespace keel::engine
