#include "models/hf/generation.h"

#include <algorithm>

#include "base/errors.h"
#include "models/hf/flatten.h"
#include "models/settings.h"
#include "models/vocabulary_keys.h"

namespace keel::models {
namespace {

constexpr std::string_view kOtherSearch = "that kind of search";
constexpr std::string_view kOtherRule = "that rule for choosing tokens";

/// What transformers' `generate` applies in any case, and Keel does not.
constexpr InertKey kInertGenerationKeys[] = {
    {"num_beams", "1", kOtherSearch},
    {"num_beam_groups", "1", kOtherSearch},
    {"penalty_alpha", "0", kOtherSearch},
    {"dola_layers", "0", kOtherSearch},
    {"constraints", "-", kOtherSearch},
    {"force_words_ids", "-", kOtherSearch},
    {"guidance_scale", "1", "classifier-free guidance"},
    {"token_healing", "0", "token healing"},
    {"watermarking_config", "{}", "watermarks"},
    {"min_length", "0 1", kOtherRule},
    {"min_new_tokens", "0", kOtherRule},
    {"no_repeat_ngram_size", "0", kOtherRule},
    {"encoder_no_repeat_ngram_size", "0", kOtherRule},
    {"encoder_repetition_penalty", "1", kOtherRule},
    {"sequence_bias", "{}", kOtherRule},
    {"begin_suppress_tokens", "-", kOtherRule},
    {"forced_bos_token_id", "-", kOtherRule},
    {"forced_eos_token_id", "-", kOtherRule},
    {"exponential_decay_length_penalty", "-", kOtherRule},
};
/// And what it applies when it samples.
constexpr InertKey kInertSamplingKeys[] = {
    {"typical_p", "1", kOtherRule},
    {"top_h", "1", kOtherRule},
    {"epsilon_cutoff", "0", kOtherRule},
    {"eta_cutoff", "0", kOtherRule},
};

void import_sampling(Settings& settings, formats::Metadata& metadata) {
  if (!settings.flag("do_sample", true)) return metadata.set("general.sampling.temp", 0.0F);
  for (const auto& [name, key] : {std::pair{"temperature", "general.sampling.temp"},
                                  {"top_p", "general.sampling.top_p"},
                                  {"min_p", "general.sampling.min_p"}}) {
    if (!settings.has(name)) continue;
    const float value = settings.nonzero(name, 0);
    settings.require(value >= 0, name, "must not be negative");
    metadata.set(key, value);
  }
  if (settings.has("top_k")) {
    const float count = std::clamp(settings.nonzero("top_k", 0), 0.0F, 1e9F);
    metadata.set("general.sampling.top_k", static_cast<std::int32_t>(count));
  }
  settings.refuse_unless_inert(kInertSamplingKeys);
}

void import_suppressed_tokens(const Json& generation, Settings& settings, formats::Metadata& metadata) {
  std::vector<std::int32_t> ids;
  const auto add = [&](const Json& id, std::string_view key) {
    const std::int64_t number = id.integer().value_or(-1);
    settings.require(number >= 0 && number <= INT32_MAX, key, "must hold token ids");
    ids.push_back(static_cast<std::int32_t>(number));
  };
  const Json suppressed = generation["suppress_tokens"];
  settings.require(suppressed.is_null() || suppressed.is_array(), "suppress_tokens", "must be a list");
  for (const Json& id : suppressed.elements()) add(id, "suppress_tokens");
  const Result<std::int64_t> eos = metadata.integer(vocabulary_keys::kEos, -1);
  for (const Json& word : generation["bad_words_ids"].elements()) {
    settings.refuse(word.elements().size() != 1, "bad_words_ids", "bans on words of several tokens");
    // transformers never bans the end of the text this way.
    if (!eos.ok() || word.element(0).integer() != *eos) add(word.element(0), "bad_words_ids");
  }
  if (!ids.empty()) metadata.set(vocabulary_keys::kSuppressedTokens, ids);
}

/// A stop text that is a marker of the vocabulary becomes an end token.
Status import_stop_strings(const Json& given, Settings& settings, formats::Metadata& metadata) {
  if (given.is_null() || !metadata.contains(vocabulary_keys::kTokens)) return {};
  KEEL_ASSIGN(const std::span<const std::string> spellings, metadata.strings(vocabulary_keys::kTokens));
  std::vector<std::int32_t> ids;
  if (metadata.contains(vocabulary_keys::kEndTokens)) {
    KEEL_ASSIGN(ids, metadata.integers(vocabulary_keys::kEndTokens));
  }
  for (const Json& stop : given.is_array() ? given.elements() : std::vector{given}) {
    const std::string_view text = stop.string().value_or("");
    const auto token = std::ranges::find(spellings, text);
    const bool is_marker = token != spellings.end() && text.size() > 2 && (text[0] == '<' || text[0] == '[');
    settings.refuse(!is_marker, "stop_strings", "a model's own stop texts, unless each is a special token");
    if (is_marker) ids.push_back(static_cast<std::int32_t>(token - spellings.begin()));
  }
  if (!ids.empty()) metadata.set(vocabulary_keys::kEndTokens, ids);
  return {};
}

}  // namespace

Status import_hf_generation(const Json& generation, std::int64_t context_length,
                            formats::Metadata& metadata) {
  const formats::Metadata flat = flatten(generation);
  Settings settings(flat, "");
  import_sampling(settings, metadata);
  if (const float penalty = settings.positive("repetition_penalty", 1); penalty != 1) {
    metadata.set("general.sampling.penalty_repeat", penalty);
    // transformers penalizes the whole sequence, and llama.cpp takes no -1 for that.
    metadata.set("general.sampling.penalty_last_n", static_cast<std::int32_t>(context_length));
  }
  import_suppressed_tokens(generation, settings, metadata);
  KEEL_TRY(import_stop_strings(generation["stop_strings"], settings, metadata));
  settings.refuse_unless_inert(kInertGenerationKeys);
  return settings.status();
}

}  // namespace keel::models
