#pragma once

#include "models/architecture.h"
#include "models/builder.h"

// Qwen4's table of hashed n-grams.

namespace keel::models {

/// Reads the `ple.*` keys, if the model has them.
std::optional<NgramSpec> read_ngrams(Settings& keys, std::size_t layers);
/// Writes them.
void import_ngrams(Settings& config, ImportedConfig& out);

/// The embeddings of the n-grams that end in each token, side by side. It must be called outside the layers.
Value embed_ngrams(ModelBuilder& b, const NgramSpec& spec);
/// Adds them to the streams, as far as they match each stream, and adds a dilated convolution of that.
Value add_ngrams(ModelBuilder& b, const NgramSpec& spec, Value streams, Value embedded);

}  // namespace keel::models
