#include "models/open.h"

#include <filesystem>

#include "base/errors.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/header.h"
#include "formats/gguf/reader.h"
#include "formats/json_file.h"
#include "keel/base/cause.h"
#include "models/architecture.h"
#include "models/hf/config.h"
#include "models/hf/folder.h"
#include "models/model.h"
#include "models/vocabulary.h"

namespace keel::models {

namespace {

Result<formats::ModelFile> open_as_stored(const std::string& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return open_hf_folder(path);
  Result<formats::ModelFile> file = formats::open_gguf(path);
  if (std::error_code ignored;
      file.status().code() == StatusCode::kNotFound && !std::filesystem::exists(path, ignored)) {
    return error(StatusCode::kNotFound, "{}. Check the path.", file.status().message())
        .with_cause(Cause::kNoLocalModel);
  }
  return file;
}

void apply_overrides(std::span<const MetadataOverride> overrides, formats::Metadata& metadata) {
  for (const MetadataOverride& each : overrides) {
    const auto apply = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, std::monostate>) {
        metadata.erase(each.key);
      } else if constexpr (std::is_same_v<T, std::int64_t>) {
        // The value may be written to a file, where llama.cpp expects these types.
        const bool is_count = std::in_range<std::uint32_t>(value);
        metadata.set(each.key, is_count ? formats::MetadataValue(static_cast<std::uint32_t>(value)) : value);
      } else if constexpr (std::is_same_v<T, double>) {
        metadata.set(each.key, static_cast<float>(value));
      } else {
        metadata.set(each.key, value);
      }
    };
    std::visit(apply, each.value);
  }
}

}  // namespace

Result<formats::ModelFile> open_model(const std::string& path, std::span<const MetadataOverride> overrides) {
  KEEL_ASSIGN(formats::ModelFile file, open_as_stored(path));
  apply_overrides(overrides, file.metadata());
  return file;
}

Status check_is_model(const formats::Metadata& metadata) {
  KEEL_ASSIGN(const std::string_view type, metadata.string("general.type", "model"));
  KEEL_ASSIGN(const std::string_view architecture, metadata.string("general.architecture", ""));
  std::string_view kind;
  if (type == "adapter" || metadata.contains("adapter.type")) {
    kind = "a LoRA adapter, not a whole model. Give its base model, and this as an adapter";
  } else if (type == "mmproj" || architecture == "clip") {
    kind =
        "a multimodal projector (mmproj), not a language model. Give the main GGUF file that it comes with";
  } else if (type == "imatrix") {
    kind = "an importance matrix (imatrix), not a model. Give one of the GGUF files that it comes with";
  } else if (architecture == "controlvector") {
    kind = "a control vector, not a model. Give the model that it was made for";
  } else {
    return {};
  }
  return error(StatusCode::kUnsupported, "this is {}.", kind);
}

Status check_hf_config(std::string_view config_json) {
  KEEL_ASSIGN(const Json config, formats::parse_json_file(config_json, "config.json"));
  return import_hf_config(config).status().within("config.json");
}

Status check_gguf_prefix(std::span<const std::byte> first_bytes,
                         std::span<const MetadataOverride> overrides) {
  if (first_bytes.empty()) return {};
  const std::string name = "the file";
  formats::GgufHeader header;
  const Status parsed = parse_gguf_header(first_bytes, name, header);
  if (!header.ran_out) KEEL_TRY(parsed);

  apply_overrides(overrides, header.metadata);
  const formats::Metadata& metadata = header.metadata;
  KEEL_TRY(check_is_model(metadata));
  KEEL_ASSIGN(const std::int64_t shard, metadata.integer(formats::kShardIndexKey, 0));
  KEEL_ASSIGN(const std::int64_t shards, metadata.integer(formats::kShardCountKey, 1));
  if (header.has_all_metadata && shard == 0) {
    KEEL_TRY(describe_model(metadata).status());
    if (metadata.contains("tokenizer.ggml.tokens")) KEEL_TRY(load_tokenizer(metadata).status());
  } else if (const Result<std::string_view> named = metadata.string("general.architecture"); named.ok()) {
    KEEL_TRY(find_architecture(*named).status());
  }
  for (const formats::TensorInfo& tensor : header.tensors) KEEL_TRY(tensor.type().status());
  if (!parsed.ok() || shards > 1) return {};
  KEEL_ASSIGN(formats::ModelFile file,
              formats::ModelFile::create({name}, std::move(header.metadata), std::move(header.tensors)));
  return Model::create(std::move(file)).status();
}

}  // namespace keel::models
