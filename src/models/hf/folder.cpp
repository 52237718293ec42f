#include "models/hf/folder.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/json_file.h"
#include "formats/safetensors/safetensors.h"
#include "formats/zero_tail.h"
#include "keel/base/cause.h"
#include "models/hf/config.h"
#include "models/hf/generation.h"
#include "models/hf/prediction_head.h"
#include "models/hf/sentence_transformers.h"
#include "models/hf/tensors.h"
#include "models/hf/tokenizer.h"
#include "os/files.h"

namespace keel::models {
namespace {

struct Folder {
  std::string path;
  std::set<std::string> names;

  std::string operator/(std::string_view name) const {
    return fmt::format("{}{}{}", path, path.ends_with('/') ? "" : "/", name);
  }
  std::vector<std::string> ending_with(std::string_view ending) const {
    std::vector<std::string> found;
    std::copy_if(names.begin(), names.end(), std::back_inserter(found),
                 [&](const std::string& name) { return name.ends_with(ending) && !name.starts_with('.'); });
    return found;
  }
};

/// Why a folder that lacks `missing` is no model, judged by what it holds.
Status explain_folder(const Folder& folder, std::string_view missing) {
  if (folder.names.contains("adapter_config.json")) {
    return error(StatusCode::kUnsupported,
                 "{} is a LoRA adapter, not a whole model. Give its base model, and this as an adapter.",
                 folder.path);
  }
  if (const auto ggufs = folder.ending_with(".gguf"); !ggufs.empty()) {
    return error(StatusCode::kInvalidArgument, "{} is a folder of GGUF files. Give one of them, such as {}",
                 folder.path, folder / ggufs.front());
  }
  if (folder.names.contains("snapshots")) {
    return error(StatusCode::kInvalidArgument,
                 "{} is an entry of the download cache. Give a folder inside {}.", folder.path,
                 folder / "snapshots")
        .with_cause(Cause::kNoLocalModel);
  }
  for (const std::string_view ending : {".bin", ".pth", ".pt"}) {
    const auto checkpoints = folder.ending_with(ending);
    if (checkpoints.empty() || !folder.ending_with(".safetensors").empty()) continue;
    return error(StatusCode::kUnsupported,
                 "{} has no safetensors, only PyTorch files such as {}, which Keel does not read. Save the "
                 "model again with transformers' save_pretrained, or use a GGUF of it.",
                 folder.path, printable(checkpoints.front()));
  }
  return error(StatusCode::kNotFound,
               "{} {}: {} is missing. Give a GGUF file, or a complete Hugging Face model folder.",
               folder.path, folder.names.empty() ? "is an empty folder" : "is not a whole model", missing);
}

Result<std::string> find_weights(const Folder& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (folder.names.contains(name)) return folder / name;
  }
  const std::vector<std::string> files = folder.ending_with(".safetensors");
  const bool sharded = !files.empty() && files.back().find("-of-") != std::string::npos;
  return explain_folder(
      folder, sharded ? "model.safetensors.index.json, the list of its shards," : "model.safetensors");
}

/// The folder's name, or the model's if this is `models--OWNER--NAME/snapshots/COMMIT` in the hub's cache.
std::string model_name(const std::string& folder) {
  const std::string path = real_path(folder);
  const std::vector<std::string_view> parts = split(path, '/');
  const std::size_t count = parts.size();
  if (count < 3 || parts[count - 2] != "snapshots" || !parts[count - 3].starts_with("models--"))
    return std::string(parts.back());
  return std::string(parts[count - 3].substr(parts[count - 3].rfind("--") + 2));
}

/// The embedding must bear out `vocab_size` before a token list is padded to that length.
Status check_vocab_size(const std::vector<formats::TensorInfo>& tensors, std::int64_t vocab_size) {
  for (const formats::TensorInfo& tensor : tensors) {
    if (tensor.name != "token_embd.weight") continue;
    if (tensor.shape[0] == vocab_size) return {};
    return error(StatusCode::kBadData,
                 "tensor {} has the wrong shape: {}, and vocab_size is {}. Correct config.json, or download "
                 "the model again.",
                 tensor.name, to_string(tensor.shape), vocab_size);
  }
  return {StatusCode::kBadData,
          "the token embedding is missing from the safetensors. Download the model again."};
}

/// A saved norm may be zeros if it holds its gain less 1, so the check of the files passed over norms. After
/// the import, only the other kind still has its bytes in the file.
Status check_last_norms(const std::vector<formats::TensorInfo>& tensors,
                        const std::vector<MappedFile>& files) {
  for (const MappedFile& file : files) {
    const HostBuffer whole = file.buffer();
    for (const formats::TensorInfo& tensor : tensors) {
      const HostBuffer& bytes = tensor.stored.bytes;
      if (tensor.name.ends_with("norm.weight") && bytes.data() + bytes.size() == whole.data() + whole.size())
        KEEL_TRY(formats::check_no_zero_tail({&tensor, 1}, file.path()));
    }
  }
  return {};
}

Status import_tokenizer(const Folder& folder, std::int64_t vocab_size, formats::Metadata& metadata) {
  for (const char* name :
       {"tokenizer.json", "tiktoken.model", "tokenizer.model", "tekken.json", "vocab.json", "vocab.txt"}) {
    if (folder.names.contains(name))
      return import_hf_tokenizer(folder.path, static_cast<std::size_t>(vocab_size), metadata);
  }
  metadata.set("tokenizer.ggml.model", "none");
  return {};
}

/// Everything about text: the tokenizer, and how to choose tokens.
Status import_text_settings(const Folder& folder, const ModelSpec& model, formats::Metadata& metadata) {
  KEEL_TRY(import_tokenizer(folder, model.vocab_size, metadata));
  if (model.embedding) return check_sentence_case(folder.path, metadata).within(folder.path);
  // Older folders have the settings for generating in config.json.
  const std::string path =
      folder / (folder.names.contains("generation_config.json") ? "generation_config.json" : "config.json");
  KEEL_ASSIGN(const Json generation, formats::read_json_file(path));
  return import_hf_generation(generation, model.context_length, metadata).within(path);
}

Result<Folder> list_model_folder(const std::string& path) {
  KEEL_ASSIGN(const std::vector<std::string> names, list_folder(path));
  return Folder{path, {names.begin(), names.end()}};
}

}  // namespace

Status check_hf_text_settings(const std::string& path) {
  KEEL_ASSIGN(const Folder folder, list_model_folder(path));
  KEEL_ASSIGN(const Json json, formats::read_json_file(folder / "config.json"));
  KEEL_ASSIGN(HfConfig config, import_hf_config(json));
  return import_text_settings(folder, config.description.spec, config.imported.metadata);
}

Result<formats::ModelFile> open_hf_folder(const std::string& path) {
  KEEL_ASSIGN(const Folder folder, list_model_folder(path));
  if (!folder.names.contains("config.json")) return explain_folder(folder, "config.json");
  KEEL_ASSIGN(const std::string weights_path, find_weights(folder));
  KEEL_ASSIGN(const Json json, formats::read_json_file(folder / "config.json"));
  Result<HfConfig> config = import_hf_config(json);
  KEEL_TRY(config.status().within(folder / "config.json"));

  KEEL_ASSIGN(formats::Safetensors weights, formats::open_safetensors(weights_path, is_hf_buffer));
  KEEL_TRY(import_sentence_modules(path, *config, weights).within(path));
  const Result<MatrixFactors> factors = join_quantized(weights.tensors, config->quantization);
  KEEL_TRY(factors.status().within(path));
  import_hf_prediction_head(weights.tensors, *config);
  auto tensors = import_hf_tensors(std::move(weights.tensors), *config);
  KEEL_TRY(tensors.status().within(path));
  KEEL_TRY(add_matrix_scales(*tensors, *factors).within(path));
  const std::int64_t vocab_size = config->description.spec.vocab_size;
  KEEL_TRY(check_vocab_size(*tensors, vocab_size).within(path));
  if (weights.damage.ok()) weights.damage = check_last_norms(*tensors, weights.files);

  formats::Metadata& metadata = config->imported.metadata;
  metadata.set("general.name", model_name(path));
  KEEL_TRY(import_text_settings(folder, config->description.spec, metadata));
  return formats::ModelFile::create(
      {path, "safetensors", std::endian::little, std::move(weights.files), weights.damage},
      std::move(metadata), *std::move(tensors));
}

}  // namespace keel::models
