#include "models/hf/tokenizer_pipeline.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/strings.h"
#include "tokenizer/pre_tokenizers.h"
#include "tokenizer/spelling.h"

namespace keel::models {
namespace {

Status unsupported_step(std::string_view stage, const Json& step) {
  return unsupported_hf_feature(
      fmt::format("the {} '{}' ({})", stage, printable(step["type"].string().value_or("")), step.excerpt()));
}

/// A stage's steps, with every Sequence opened up. A Sequence keeps its steps under `list_key`.
std::vector<Json> steps_of(const Json& stage, std::string_view list_key) {
  std::vector<Json> steps;
  std::vector<Json> unopened = {stage};
  while (!unopened.empty()) {
    const Json step = unopened.back();
    unopened.pop_back();
    if (step["type"].string() == "Sequence") {
      const std::vector<Json> inner = step[list_key].elements();
      unopened.insert(unopened.end(), inner.rbegin(), inner.rend());
    } else if (!step.is_null()) {
      steps.push_back(step);
    }
  }
  return steps;
}

/// The oldest files give no type.
std::string_view type_of_model(const Json& model) {
  return model["type"].string().value_or(model["merges"].is_array()  ? "BPE"
                                         : model["vocab"].is_array() ? "Unigram"
                                                                     : "WordPiece");
}

Status check_bpe(const Json& model) {
  const std::string_view type = type_of_model(model);
  if (type != "BPE") return unsupported_hf_feature(fmt::format("the model '{}'", printable(type)));
  if (model["dropout"].real().value_or(0) != 0) return unsupported_hf_feature("dropout");
  for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string().value_or("").empty()) return unsupported_hf_feature(affix);
  }
  return {};
}

/// The pattern of a step that makes pieces of its matches and of the gaps between them.
Result<std::string_view> pattern_of(const Json& step) {
  if (step["type"].string() == "Digits") {
    return step["individual_digits"].boolean().value_or(false) ? text::kDigitPattern : text::kNumberPattern;
  }
  const auto pattern = step["pattern"]["Regex"].string();
  if (step["type"].string() == "Split" && pattern) {
    const auto behavior = step["behavior"].string();
    // The word patterns that have a class for all other characters leave no gaps to remove.
    const bool removes_nothing = behavior == "Removed" && step["invert"].boolean().value_or(false) &&
                                 pattern->ends_with(R"(|\s+)") &&
                                 pattern->find(R"([^\s\p{L})") != std::string_view::npos;
    if (behavior == "Isolated" || removes_nothing) return *pattern;
    return unsupported_hf_feature(
        fmt::format("the pre-tokenizer 'Split' with the behavior {}", step["behavior"].excerpt()));
  }
  return unsupported_step("pre-tokenizer", step);
}

/// Spells a pattern as the table of pre-tokenizers does.
std::string usual_spelling(std::string_view pattern) {
  // LFM2.5 has a shorter way to write Llama 3's pattern.
  constexpr std::string_view kShortLlama3 = R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                            R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s)";
  std::string spelling;
  for (const char byte : pattern)
    spelling += byte == '\r' ? "\\r" : byte == '\n' ? "\\n" : std::string(1, byte);
  return spelling == kShortLlama3 ? std::string(text::kLlama3Pattern) : spelling;
}

/// Falcon goes on cutting after ByteLevel, where a step sees the spelling of bytes. Its Digits step is left
/// out of the table, because a vocabulary that was trained with that step has no merge across its cuts.
bool is_falcons(std::span<const Json> steps) {
  return steps.size() == 4 && steps[0]["type"].string() == "Punctuation" &&
         steps[0]["behavior"].string() == "Contiguous" && steps[1]["type"].string() == "ByteLevel" &&
         steps[1]["add_prefix_space"].boolean() == false && steps[1]["use_regex"].boolean() != false &&
         steps[2]["type"].string() == "Digits" && steps[2]["individual_digits"].boolean() != true &&
         steps[3]["pattern"]["Regex"].string() == "[0-9][0-9][0-9]" &&
         steps[3]["behavior"].string() == "Isolated";
}

/// `steps` has a ByteLevel step.
Result<std::string_view> name_byte_level(std::span<const Json> steps, bool ignore_merges) {
  if (is_falcons(steps) && !ignore_merges) return std::string_view("falcon");
  if (steps.back()["type"].string() != "ByteLevel")
    return unsupported_step("last pre-tokenizer", steps.back());
  std::vector<std::string> patterns;
  for (const Json& step : steps.first(steps.size() - 1)) {
    KEEL_ASSIGN(const std::string_view pattern, pattern_of(step));
    patterns.push_back(usual_spelling(pattern));
  }
  if (steps.back()["add_prefix_space"].boolean().value_or(true)) {
    return unsupported_hf_feature("the pre-tokenizer 'ByteLevel' with add_prefix_space");
  }
  if (steps.back()["use_regex"].boolean().value_or(true)) patterns.emplace_back(text::kByteLevelPattern);
  for (const text::PreTokenizer& known : text::pre_tokenizers()) {
    if (std::ranges::equal(known.patterns, patterns) && known.whole_words == ignore_merges)
      return known.names.front();
  }
  for (const text::PreTokenizer& known : text::pre_tokenizers()) {
    if (std::ranges::equal(known.patterns, patterns) && !ignore_merges) return known.names.front();
  }
  return unsupported_hf_feature(fmt::format("the pre-tokenizer with ignore_merges {} and the patterns '{}'",
                                            ignore_merges, printable(join(patterns, "', '"))));
}

/// `splits` says whether the step must cut the text into words.
Status read_metaspace(const Json& step, bool splits, HfPipeline& pipeline) {
  const bool prepends = step["add_prefix_space"].boolean().value_or(true);
  const std::string_view scheme = step["prepend_scheme"].string().value_or(prepends ? "always" : "never");
  if (step["type"].string() != "Metaspace" || step["replacement"].string() != text::kSpaceSymbol ||
      step["split"].boolean().value_or(true) != splits ||
      (scheme != "always" && scheme != "first" && scheme != "never")) {
    return unsupported_step("pre-tokenizer", step);
  }
  if (scheme != "never" && !pipeline.adds_space) {
    pipeline.adds_space = true;
    pipeline.prepend_scheme = scheme;
  }
  return {};
}

/// Older files escape spaces with a normalizer (Prepend, Replace), newer ones with Metaspace.
Status read_space_handling(std::span<const Json> normalizers, std::span<const Json> pre_tokenizers,
                           HfPipeline& pipeline) {
  bool escapes_spaces = false;
  for (const Json& step : normalizers) {
    const auto type = step["type"].string();
    if (type == "Prepend" && step["prepend"].string() == text::kSpaceSymbol && !pipeline.adds_space) {
      pipeline.adds_space = true;
    } else if (type == "Replace" && step["pattern"]["String"].string() == " " &&
               step["content"].string() == text::kSpaceSymbol) {
      escapes_spaces = true;
    } else {
      return unsupported_step("normalizer", step);
    }
  }
  for (const Json& step : pre_tokenizers) {
    // Gemma's cuts at spaces, of which the normalizer has left none.
    if (escapes_spaces && step["type"].string() == "Split" && step["pattern"]["String"].string() == " " &&
        !step["invert"].boolean().value_or(false))
      continue;
    KEEL_TRY(read_metaspace(step, false, pipeline));
    escapes_spaces = true;
  }
  return escapes_spaces ? Status() : unsupported_hf_feature("BPE with neither ByteLevel nor Metaspace");
}

Status read_bpe_stages(const Json& model, std::span<const Json> normalizers,
                       std::span<const Json> pre_tokenizers, HfPipeline& pipeline) {
  KEEL_TRY(check_bpe(model));
  const bool ignore_merges = model["ignore_merges"].boolean().value_or(false);
  const auto is_byte_level = [](const Json& step) { return step["type"].string() == "ByteLevel"; };
  if (std::ranges::any_of(pre_tokenizers, is_byte_level)) {
    pipeline.algorithm = text::Algorithm::kByteLevelBpe;
    for (const Json& step : normalizers) {
      if (step["type"].string() != "NFC") return unsupported_step("normalizer", step);
      pipeline.composes = true;
    }
    KEEL_ASSIGN(pipeline.pre_tokenizer, name_byte_level(pre_tokenizers, ignore_merges));
    return {};
  }
  KEEL_TRY(read_space_handling(normalizers, pre_tokenizers, pipeline));
  if (!model["byte_fallback"].boolean().value_or(false))
    return unsupported_hf_feature("SentencePiece without byte_fallback");
  return ignore_merges ? unsupported_hf_feature("SentencePiece with ignore_merges") : Status();
}

Status read_wordpiece_stages(const Json& model, std::span<const Json> normalizers,
                             std::span<const Json> pre_tokenizers, HfPipeline& pipeline) {
  pipeline.algorithm = text::Algorithm::kWordPiece;
  if (model["continuing_subword_prefix"].string().value_or("##") != "##")
    return unsupported_hf_feature("that continuing_subword_prefix");
  if (model["max_input_chars_per_word"].integer().value_or(100) != 100)
    return unsupported_hf_feature("that max_input_chars_per_word");
  if (normalizers.size() != 1 || pre_tokenizers.size() != 1 ||
      pre_tokenizers[0]["type"].string() != "BertPreTokenizer")
    return unsupported_hf_feature("WordPiece without BERT's normalizer and pre-tokenizer");
  const Json& step = normalizers[0];
  if (step["type"].string() != "BertNormalizer" || step["clean_text"].boolean() == false ||
      step["handle_chinese_chars"].boolean() == false)
    return unsupported_step("normalizer", step);
  pipeline.lowercases = step["lowercase"].boolean().value_or(true);
  pipeline.strips_accents = step["strip_accents"].boolean();
  return {};
}

Status read_unigram_stages(const Json& model, std::span<const Json> normalizers,
                           std::span<const Json> pre_tokenizers, HfPipeline& pipeline) {
  pipeline.algorithm = text::Algorithm::kUnigram;
  if (model["byte_fallback"].boolean() == true) return unsupported_hf_feature("Unigram with byte_fallback");
  bool trims = false;
  for (const Json& step : normalizers) {
    const auto type = step["type"].string();
    const auto content = step["content"].string();
    if (type == "Precompiled" && &step == normalizers.data()) {
      const auto map = from_base64(step["precompiled_charsmap"].string().value_or(""));
      if (!map)
        return error(StatusCode::kBadData, "precompiled_charsmap is not base64. Download the file again.");
      pipeline.character_map = *map;
    } else if (type == "Strip" && step["strip_right"].boolean() == true) {
      trims = true;
    } else if (type == "Replace" && step["pattern"]["Regex"].string() == " {2,}" &&
               (content == " " || content == text::kSpaceSymbol)) {
      pipeline.space_runs = text::SpaceRuns::kCollapsed;
    } else {
      return unsupported_step("normalizer", step);
    }
  }
  const bool splits_first =
      pre_tokenizers.size() == 2 && pre_tokenizers[0]["type"].string() == "WhitespaceSplit";
  if (pre_tokenizers.size() != (splits_first ? 2 : 1))
    return unsupported_hf_feature("Unigram without Metaspace");
  KEEL_TRY(read_metaspace(pre_tokenizers.back(), true, pipeline));
  if (splits_first ? pipeline.prepend_scheme != "always"
                   : trims && pipeline.space_runs == text::SpaceRuns::kKept)
    return unsupported_hf_feature("that treatment of white space");
  if (splits_first || trims) pipeline.space_runs = text::SpaceRuns::kTrimmed;
  return {};
}

/// Recognises BOS A EOS B EOS, with one or two EOS in the middle.
std::vector<std::int32_t> pair_form_of(const Json& processor) {
  const auto name_of = [](const Json& item) { return item["SpecialToken"]["id"].string(); };
  const std::vector<Json> single = processor["single"].elements();
  const std::vector<Json> pair = processor["pair"].elements();
  if (single.size() != 3 || pair.size() < 5 || pair.size() > 6 || name_of(pair[0]) != name_of(single[0]))
    return {};
  const Json second = pair[pair.size() - 2]["Sequence"];
  const std::ptrdiff_t ends = std::ranges::count(pair, name_of(single[2]), name_of);
  if (pair[1]["Sequence"]["id"].string() != "A" || second["id"].string() != "B" ||
      ends != std::ssize(pair) - 3)
    return {};
  return {static_cast<std::int32_t>(ends - 1), second["type_id"].integer() == 1 ? 1 : 0};
}

Status read_template(const Json& processor, HfPipeline& pipeline) {
  pipeline.has_template = true;
  pipeline.pair_form = pair_form_of(processor);
  bool after_text = false;
  for (const Json& item : processor["single"].elements()) {
    if (item["Sequence"].is_object() && !after_text) {
      after_text = true;
      continue;
    }
    const std::string_view name = item["SpecialToken"]["id"].string().value_or("");
    const std::vector<Json> ids = processor["special_tokens"][name]["ids"].elements();
    std::optional<std::int64_t>& slot = after_text ? pipeline.eos : pipeline.bos;
    if (slot || ids.size() != 1 || !ids.front().integer()) {
      return unsupported_hf_feature(
          fmt::format("the post-processor template {}", processor["single"].excerpt()));
    }
    slot = ids.front().integer();
  }
  return {};
}

}  // namespace

Status unsupported_hf_feature(std::string_view feature) {
  return error(StatusCode::kUnsupported,
               "{} is not supported. Use a GGUF file of this model, or another model.", feature);
}

Result<HfPipeline> read_hf_pipeline(const Json& tokenizer) {
  const Json model = tokenizer["model"];
  if (model["vocab"].is_null() && model["type"].is_null())
    return error(StatusCode::kBadData, "there is no model.vocab. Download the file again.");
  const std::string_view type = type_of_model(model);
  const auto read_stages = type == "WordPiece" ? read_wordpiece_stages
                           : type == "Unigram" ? read_unigram_stages
                                               : read_bpe_stages;
  HfPipeline pipeline;
  KEEL_TRY(read_stages(model, steps_of(tokenizer["normalizer"], "normalizers"),
                       steps_of(tokenizer["pre_tokenizer"], "pretokenizers"), pipeline));
  for (const Json& step : steps_of(tokenizer["post_processor"], "processors")) {
    const auto processor = step["type"].string();
    if (processor == "TemplateProcessing") {
      KEEL_TRY(read_template(step, pipeline));
    } else if (processor == "BertProcessing" || processor == "RobertaProcessing") {
      pipeline.has_template = true;
      pipeline.bos = step["cls"].element(1).integer();
      pipeline.eos = step["sep"].element(1).integer();
      if (!pipeline.bos || !pipeline.eos) return unsupported_step("post-processor", step);
      pipeline.pair_form = processor == "BertProcessing" ? std::vector{1, 1} : std::vector{2, 0};
    } else if (processor != "ByteLevel") {
      return unsupported_step("post-processor", step);
    }
  }
  return pipeline;
}

}  // namespace keel::models
