#include "runtime/sampling_defaults.h"

#include <algorithm>
#include <limits>

#include "base/strings.h"
#include "models/settings.h"
#include "models/vocabulary_keys.h"

namespace keel::engine {
namespace {

constexpr models::InertKey kInertSamplerKeys[] = {
    {"mirostat", "0", "Mirostat"},
    {"xtc_probability", "0", "XTC"},
};

/// Turns off the stages that the model's `sequence` leaves out. The others must be in Keel's order.
void apply_sequence(models::Settings& keys, SamplerOptions& options) {
  // llama.cpp's default order. The stages that Keel lacks do nothing unless another key turns them on.
  constexpr std::string_view kStages[] = {"penalties", "dry",   "top_n_sigma", "top_k",      "typ_p",
                                          "top_p",     "min_p", "xtc",         "temperature"};
  std::vector<std::string_view> stages = list_items(keys.text("sequence", ""), ';');
  if (stages.empty()) return;
  std::ranges::replace(stages, std::string_view("temp"), std::string_view("temperature"));
  const auto* next = std::begin(kStages);
  for (const std::string_view stage : stages) next = std::find(next, std::end(kStages), stage);
  keys.refuse(next == std::end(kStages), "sequence", "that order of samplers");

  const auto lacks = [&](std::string_view stage) { return std::ranges::count(stages, stage) == 0; };
  if (lacks("penalties")) options.repeat_penalty = 1;
  if (lacks("top_k")) options.top_k = 0;
  if (lacks("top_p")) options.top_p = 1;
  if (lacks("min_p")) options.min_p = 0;
  if (lacks("temperature")) options.temperature = 1;
}

}  // namespace

Result<SamplerOptions> sampling_defaults(const formats::Metadata& metadata, std::int64_t vocab_size) {
  SamplerOptions options;
  models::Settings keys(metadata, "general.sampling.");
  // A value beyond its range has the effect of the nearest one within it, as in llama.cpp.
  const auto read = [&]<class T>(std::string_view key, T& field, float least, float most) {
    if (keys.has(key)) field = static_cast<T>(std::clamp(keys.nonzero(key, 0), least, most));
  };
  constexpr float kMost = 1e9;
  read("temp", options.temperature, 0, kMost);
  read("top_k", options.top_k, 0, kMost);
  read("top_p", options.top_p, 0, 1);
  read("min_p", options.min_p, 0, 1);
  read("penalty_last_n", options.repeat_last_n, -1, kMost);
  options.repeat_penalty = keys.nonzero("penalty_repeat", 1);
  keys.require(options.repeat_penalty > 0, "penalty_repeat", "must be above 0");
  apply_sequence(keys, options);
  keys.refuse_unless_inert(kInertSamplerKeys);
  KEEL_TRY(keys.status());

  if (!metadata.contains(models::vocabulary_keys::kSuppressedTokens)) return options;
  KEEL_ASSIGN(const std::vector<std::int32_t> tokens,
              metadata.integers(models::vocabulary_keys::kSuppressedTokens));
  for (const std::int32_t token : tokens) {
    if (token >= 0 && token < vocab_size)
      options.logit_bias.push_back({token, -std::numeric_limits<float>::infinity()});
  }
  return options;
}

}  // namespace keel::engine
