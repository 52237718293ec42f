#include "models/hf/tokenizer.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "formats/json_file.h"
#include "models/hf/tokenizer_pipeline.h"
#include "models/hf/tokenizer_tiktoken.h"
#include "models/hf/tokenizer_tokens.h"
#include "models/vocabulary_keys.h"
#include "os/files.h"
#include "os/text_file.h"
#include "tokenizer/known_markers.h"
#include "tokenizer/pre_tokenizers.h"

namespace keel::models {
namespace {

namespace keys = vocabulary_keys;
using formats::Metadata;
using text::Algorithm;

/// The files beside tokenizer.json. An absent one is null.
struct TokenizerConfig {
  Json tokenizer;
  Json special_tokens;
  Json generation;
  Json model;
};

Result<TokenizerConfig> read_settings(const std::string& folder) {
  TokenizerConfig settings;
  for (const auto& [file, name] : {std::pair(&settings.tokenizer, "/tokenizer_config.json"),
                                   std::pair(&settings.special_tokens, "/special_tokens_map.json"),
                                   std::pair(&settings.generation, "/generation_config.json"),
                                   std::pair(&settings.model, "/config.json")}) {
    const Result<Json> json = formats::read_json_file(folder + name);
    if (json.ok()) {
      *file = *json;
    } else if (json.status().code() != StatusCode::kNotFound) {
      return json.status();
    }
  }
  return settings;
}

/// The tokens that the settings give a role ("bos", "eos", "unk", "pad"), the most trusted first.
std::vector<std::uint32_t> tokens_in_role(std::string_view role, const TokenizerConfig& settings,
                                          std::span<const std::string> spellings) {
  std::vector<std::uint32_t> ids;
  for (const Json& file : {settings.tokenizer, settings.special_tokens}) {
    const Json entry = file[fmt::format("{}_token", role)];
    const auto spelling = entry.is_object() ? entry["content"].string() : entry.string();
    const auto found = std::find(spellings.begin(), spellings.end(), spelling);
    if (found != spellings.end()) ids.push_back(static_cast<std::uint32_t>(found - spellings.begin()));
  }
  for (const Json& file : {settings.generation, settings.model}) {
    const Json entry = file[fmt::format("{}_token_id", role)];
    for (const Json& number : entry.is_array() ? entry.elements() : std::vector{entry}) {
      const std::int64_t id = number.integer().value_or(-1);
      if (id >= 0 && std::cmp_less(id, spellings.size())) ids.push_back(static_cast<std::uint32_t>(id));
    }
    if (!entry.is_null()) break;
  }
  return ids;
}

/// llama.cpp reads two keys besides EOS for tokens that end generation. Known spellings need none.
void set_further_end_tokens(std::vector<std::uint32_t> ids, std::span<const std::string> spellings,
                            Metadata& metadata) {
  const std::uint32_t eos = ids.front();
  std::erase_if(ids, [&](std::uint32_t id) {
    return id == eos || text::role_by_spelling(spellings[id]) == text::MarkerRole::kEndsGeneration;
  });
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  if (!ids.empty()) metadata.set(keys::kEot, ids[0]);
  if (ids.size() > 1) metadata.set(keys::kEom, ids[1]);
  if (ids.size() > 2) metadata.set(keys::kEndTokens, std::vector<std::int32_t>(ids.begin(), ids.end()));
}

Status set_special_tokens(const HfPipeline& pipeline, const TokenizerConfig& settings,
                          std::span<const std::string> spellings, Metadata& metadata) {
  struct Role {
    std::string_view name;
    std::string_view id_key;
    std::string_view add_key;
    std::optional<std::int64_t> in_template;
  };
  for (const Role& role : {Role{"bos", keys::kBos, keys::kAddBos, pipeline.bos},
                           Role{"eos", keys::kEos, keys::kAddEos, pipeline.eos}, Role{"unk", keys::kUnknown},
                           Role{"pad", keys::kPadding}}) {
    std::vector<std::uint32_t> ids = tokens_in_role(role.name, settings, spellings);
    if (role.in_template) {
      if (*role.in_template < 0 || std::cmp_greater_equal(*role.in_template, spellings.size())) {
        return error(StatusCode::kBadData,
                     "the post-processor adds id {}, but the model has {} tokens. Use the tokenizer that "
                     "belongs to it.",
                     *role.in_template, spellings.size());
      }
      ids.insert(ids.begin(), static_cast<std::uint32_t>(*role.in_template));
    }
    if (!role.add_key.empty()) {
      const bool asked = settings.tokenizer[fmt::format("add_{}_token", role.name)].boolean().value_or(false);
      metadata.set(role.add_key,
                   pipeline.has_template ? role.in_template.has_value() : asked && !ids.empty());
    }
    if (ids.empty()) continue;
    metadata.set(role.id_key, ids.front());
    if (role.id_key == keys::kEos) set_further_end_tokens(std::move(ids), spellings, metadata);
  }
  return {};
}

/// `configured` is one template, or a list of named ones. Files of their own take precedence.
Status set_chat_templates(const std::string& folder, const Json& configured, Metadata& metadata) {
  constexpr std::string_view kExtension = ".jinja";
  std::map<std::string, std::string> templates;
  if (const auto only = configured.string()) templates["default"] = *only;
  for (const Json& entry : configured.elements()) {
    if (entry["name"].string() && entry["template"].string())
      templates[std::string(*entry["name"].string())] = *entry["template"].string();
  }
  const auto read = [&](const std::string& name, const std::string& path) -> Status {
    const Result<std::string> bytes = read_file(path, Json::kMaxBytes);
    if (!bytes.ok()) return bytes.status().code() == StatusCode::kNotFound ? Status() : bytes.status();
    Result<std::string> source = text::decode_text_file(*bytes);
    KEEL_TRY(source.status().within(path));
    templates[name] = *std::move(source);
    return {};
  };
  KEEL_TRY(read("default", folder + "/chat_template.jinja"));
  const std::string others = folder + "/additional_chat_templates/";
  KEEL_ASSIGN(const std::vector<std::string> files,
              is_folder(others) ? list_folder(others) : std::vector<std::string>());
  for (const std::string& file : files) {
    if (file.ends_with(kExtension) && !file.starts_with('.'))
      KEEL_TRY(read(file.substr(0, file.size() - kExtension.size()), others + file));
  }

  std::vector<std::string> names;
  for (auto& [name, source] : templates) {
    metadata.set(name == "default" ? std::string(keys::kChatTemplate)
                                   : fmt::format("{}.{}", keys::kChatTemplate, name),
                 std::move(source));
    if (name != "default") names.push_back(name);
  }
  if (!names.empty()) metadata.set(keys::kChatTemplateNames, std::move(names));
  return {};
}

/// Some classes of transformers build their own pipeline from tokenizer_config.json, whatever tokenizer.json
/// says.
Status apply_tokenizer_config(const TokenizerConfig& settings, HfPipeline& pipeline) {
  const Json& config = settings.tokenizer;
  for (const std::string_view key :
       {"split_special_tokens", "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}) {
    if (config[key].boolean() == true) return unsupported_hf_feature(key);
  }
  if (config["fix_mistral_regex"].boolean() == true && pipeline.pre_tokenizer != "tekken")
    return unsupported_hf_feature("fix_mistral_regex");

  const std::string_view name = config["tokenizer_class"].string().value_or("");
  const std::optional<bool> adds_space = config["add_prefix_space"].boolean();
  if (pipeline.algorithm == Algorithm::kWordPiece && name.find("Bert") != std::string_view::npos) {
    if (config["tokenize_chinese_chars"].boolean() == false)
      return unsupported_hf_feature("tokenize_chinese_chars");
    pipeline.lowercases = config["do_lower_case"].boolean().value_or(pipeline.lowercases);
    if (config["strip_accents"].boolean()) pipeline.strips_accents = config["strip_accents"].boolean();
  }
  if (pipeline.algorithm == Algorithm::kByteLevelBpe) {
    const bool has_own_pipeline =
        name.starts_with("GPT2") || name.starts_with("Roberta") || name.starts_with("Qwen");
    return has_own_pipeline && adds_space == true ? unsupported_hf_feature("add_prefix_space") : Status();
  }
  // For Mistral's and Phi-3's models, transformers overrules the class.
  if (!name.starts_with("Llama") || settings.model["model_type"].string() != "llama") return {};
  pipeline.adds_space = adds_space.value_or(pipeline.adds_space);
  if (const std::optional<bool> legacy = config["legacy"].boolean())
    pipeline.prepend_scheme = *legacy ? "always" : "first";
  if (!pipeline.adds_space) pipeline.prepend_scheme = {};
  return {};
}

/// Gemma 4's tokenizer.json has the same stages as Gemma 3's, but GGUF has another model for it. That model
/// cuts text at newlines, so it cannot stand for a vocabulary that merges them with other characters.
bool is_gemma4(const Json& tokenizer, const TokenizerConfig& settings, const HfPipeline& pipeline) {
  const Json vocab = tokenizer["model"]["vocab"];
  const bool is_named =
      settings.model["model_type"].string().value_or("").starts_with("gemma4") || vocab.contains("<|turn>");
  if (!is_named || pipeline.algorithm != Algorithm::kSentencePiece || pipeline.adds_space ||
      tokenizer["model"]["merges"].element(0).is_null())
    return false;
  return std::ranges::none_of(vocab.members(), [](const auto& member) {
    return member.first.find('\n') != std::string_view::npos &&
           member.first.find_first_not_of('\n') != std::string_view::npos;
  });
}

/// What only the tokenizers of encoders have.
Status set_encoder_keys(const Json& model, const HfPipeline& pipeline, Metadata& metadata) {
  if (!pipeline.pair_form.empty()) {
    metadata.set(keys::kPairForm, pipeline.pair_form);
    metadata.set(keys::kAddSeparator, pipeline.pair_form[0] == 2);
    metadata.set(keys::kSeparator, static_cast<std::uint32_t>(pipeline.eos.value_or(0)));
  }
  if (pipeline.algorithm == Algorithm::kWordPiece) {
    if (!pipeline.bos || !pipeline.eos) return unsupported_hf_feature("WordPiece without [CLS] and [SEP]");
    metadata.set(keys::kModel, "bert");
    metadata.set(keys::kSeparator, static_cast<std::uint32_t>(*pipeline.eos));
    metadata.set(keys::kLowercases, pipeline.lowercases);
    metadata.set(keys::kStripsAccents, pipeline.strips_accents.value_or(pipeline.lowercases));
  } else if (pipeline.algorithm == Algorithm::kUnigram) {
    const std::string& map = pipeline.character_map;
    metadata.set(keys::kModel, "t5");
    if (!map.empty()) metadata.set(keys::kCharacterMap, std::vector<std::uint8_t>(map.begin(), map.end()));
    metadata.set(keys::kRemovesExtraSpaces, pipeline.space_runs != text::SpaceRuns::kKept);
    if (pipeline.space_runs == text::SpaceRuns::kCollapsed) metadata.set(keys::kKeepsLastSpace, true);
  } else {
    return {};
  }
  const Json unknown = pipeline.algorithm == Algorithm::kUnigram
                           ? model["unk_id"]
                           : model["vocab"][model["unk_token"].string().value_or("")];
  if (!unknown.integer()) return unsupported_hf_feature("a vocabulary without an unknown token");
  metadata.set(keys::kUnknown, static_cast<std::uint32_t>(*unknown.integer()));
  return {};
}

Status set_vocabulary(const Json& tokenizer, const TokenizerConfig& settings, std::size_t vocab_size,
                      Metadata& metadata) {
  KEEL_ASSIGN(HfPipeline pipeline, read_hf_pipeline(tokenizer));
  KEEL_TRY(apply_tokenizer_config(settings, pipeline));
  if (is_gemma4(tokenizer, settings, pipeline)) {
    pipeline.algorithm = Algorithm::kCharacterBpe;
    pipeline.pre_tokenizer = "gemma4";
  }
  const bool byte_level = pipeline.algorithm == Algorithm::kByteLevelBpe;
  const bool gemma4 = pipeline.algorithm == Algorithm::kCharacterBpe;
  KEEL_ASSIGN(HfTokens tokens, read_hf_tokens(tokenizer, settings.tokenizer, pipeline.algorithm, vocab_size));
  metadata.set(keys::kModel, byte_level ? "gpt2" : gemma4 ? "gemma4" : "llama");
  metadata.set(keys::kPre, pipeline.pre_tokenizer);
  KEEL_TRY(set_special_tokens(pipeline, settings, tokens.spellings, metadata));
  KEEL_ASSIGN(const bool adds_bos, metadata.boolean(keys::kAddBos, false));
  if (gemma4 && !adds_bos) metadata.set(keys::kOmitsBos, true);
  metadata.set(keys::kAddSpacePrefix, pipeline.adds_space);
  if (!pipeline.prepend_scheme.empty()) metadata.set(keys::kPrependScheme, pipeline.prepend_scheme);
  if (pipeline.composes) metadata.set(keys::kComposes, true);
  if (!tokens.rstrip.empty()) metadata.set(keys::kRstripMarkers, tokens.rstrip);
  if (!tokens.lstrip.empty()) metadata.set(keys::kLstripMarkers, tokens.lstrip);
  if (byte_level && tokenizer["model"]["ignore_merges"].boolean() != true) {
    KEEL_ASSIGN(const text::PreTokenizer* named, text::find_pre_tokenizer(pipeline.pre_tokenizer));
    if (named->whole_words) metadata.set(keys::kMergesEveryWord, true);
  }
  metadata.set(keys::kTokens, std::move(tokens.spellings));
  metadata.set(keys::kTypes, tokens.types);
  if (byte_level || gemma4) {
    metadata.set(keys::kMerges, std::move(tokens.merges));
  } else if (!tokens.scores.empty()) {
    metadata.set(keys::kScores, tokens.scores);
  }
  return set_encoder_keys(tokenizer["model"], pipeline, metadata);
}

}  // namespace

Status import_hf_tokenizer(const std::string& folder, std::size_t vocab_size, Metadata& metadata) {
  KEEL_ASSIGN(const TokenizerConfig settings, read_settings(folder));
  std::string path = folder + "/tokenizer.json";
  Result<Json> tokenizer = formats::read_json_file(path);
  if (tokenizer.status().code() == StatusCode::kNotFound) {
    path = folder + "/tiktoken.model";
    tokenizer = read_tiktoken_model(path, settings.tokenizer, vocab_size);
  }
  if (tokenizer.status().code() == StatusCode::kNotFound) {
    return error(StatusCode::kNotFound,
                 "{}/tokenizer.json is missing. Download it, or have transformers write it: "
                 "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER).",
                 folder);
  }
  KEEL_TRY(tokenizer.status());
  KEEL_TRY(set_vocabulary(*tokenizer, settings, vocab_size, metadata).within(path));
  return set_chat_templates(folder, settings.tokenizer["chat_template"], metadata);
}

}  // namespace keel::models
