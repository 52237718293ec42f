#include "hub/folder_choice.h"

#include <algorithm>

#include "base/errors.h"
#include "formats/json_file.h"

namespace keel::hub {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

}  // namespace

Status check_folder_files(const std::set<std::string>& files) {
  const auto unsupported = [](std::string_view what) {
    return error(StatusCode::kUnsupported, "the repository {}. Look for a GGUF version of the model.", what);
  };
  if (!files.contains(kConfigFile) && files.contains("adapter_config.json")) {
    return {StatusCode::kUnsupported,
            "this is a LoRA adapter, not a model. Download it, and give it as an adapter of its base model."};
  }
  if (!files.contains(kConfigFile)) return unsupported("has neither a GGUF model nor a config.json");
  if (!files.contains(kWeightsFile) && !files.contains(kIndexFile)) {
    const bool pickled =
        files.contains("pytorch_model.bin") || files.contains("pytorch_model.bin.index.json");
    return unsupported(pickled ? "has PyTorch pickles (pytorch_model.bin), and Keel reads only safetensors"
                               : "has no model.safetensors");
  }
  if (!files.contains(tokenizer_file(files)) &&
      (files.contains("tokenizer.model") || files.contains("vocab.json") || files.contains("vocab.txt"))) {
    return unsupported("has a tokenizer in an older format, and Keel reads only tokenizer.json");
  }
  return {};
}

std::string tokenizer_file(const std::set<std::string>& files) {
  return files.contains("tokenizer.json") ? "tokenizer.json" : "tiktoken.model";
}

std::vector<std::string> description_files(const std::set<std::string>& files) {
  std::vector<std::string> names = {"generation_config.json",
                                    "tokenizer_config.json",
                                    "special_tokens_map.json",
                                    "chat_template.jinja",
                                    "additional_chat_templates/tool_use.jinja",
                                    "modules.json",
                                    "sentence_bert_config.json",
                                    "config_sentence_transformers.json",
                                    tokenizer_file(files)};
  // sentence-transformers keeps each module in a folder such as 1_Pooling.
  for (const std::string& name : files) {
    const std::string_view own = std::string_view(name).substr(name.find('/') + 1);
    const std::size_t digits = name.find_first_not_of("0123456789");
    if (files.contains("modules.json") && digits > 0 && digits < name.size() && name[digits] == '_' &&
        (own == kConfigFile || own == kWeightsFile))
      names.push_back(name);
  }
  if (!files.contains(kWeightsFile)) names.emplace_back(kIndexFile);
  std::erase_if(names, [&](const std::string& name) { return !files.contains(name); });
  return names;
}

Result<std::vector<std::string>> weight_files(const std::set<std::string>& files, const std::string& folder) {
  if (files.contains(kWeightsFile)) return std::vector<std::string>{kWeightsFile};
  KEEL_ASSIGN(const Json index, formats::read_json_file(folder + "/" + kIndexFile));
  std::set<std::string> shards;
  for (const auto& [tensor, file] : index["weight_map"].members()) shards.emplace(file.string().value_or(""));
  if (shards.empty()) return error(StatusCode::kBadData, "{} lists no files", kIndexFile);
  for (const std::string& shard : shards) {
    if (!files.contains(shard)) {
      return error(StatusCode::kNotFound, "the shard {} is missing from the repository", printable(shard));
    }
  }
  return std::vector(shards.begin(), shards.end());
}

}  // namespace keel::hub
