#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "formats/model_file.h"
#include "keel/base/status.h"
#include "keel/engine/metadata_override.h"

namespace keel::models {

/// Opens a GGUF file (any shard of a set) or a Hugging Face folder. Reads no weights.
///
/// Any well-formed GGUF opens, so that it can be listed; `Model::create` decides whether it runs. A
/// folder without tokenizer files opens with `tokenizer.ggml.model` set to "none".
Result<formats::ModelFile> open_model(const std::string& path,
                                      std::span<const MetadataOverride> overrides = {});

/// Refuses, by name, a file that is a LoRA adapter, a projector or an importance matrix.
Status check_is_model(const formats::Metadata& metadata);

/// Whether Keel runs the model that this config.json describes.
Status check_hf_config(std::string_view config_json);

/// Fails if the start of a GGUF file shows that Keel cannot run it. Any length will do; the
/// architecture is within the first few KiB, and the tensor types usually within 16 MiB.
Status check_gguf_prefix(std::span<const std::byte> first_bytes,
                         std::span<const MetadataOverride> overrides = {});

}  // namespace keel::models
