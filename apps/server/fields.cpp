#include "server/fields.h"

#include <algorithm>
#include <mutex>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "keel/base/log.h"

namespace keel::server {
namespace {

/// These never change the answer, or only together with one that is refused.
constexpr std::string_view kHarmless[] = {"adaptive_decay",
                                          "backend_sampling",
                                          "cache_control",
                                          "client_metadata",
                                          "context_management",
                                          "prompt_cache_options",
                                          "dry_allowed_length",
                                          "dry_base",
                                          "dry_penalty_last_n",
                                          "dry_sequence_breakers",
                                          "dynatemp_exponent",
                                          "id_slot",
                                          "keep_alive",
                                          "max_tool_calls",
                                          "metadata",
                                          "mirostat_eta",
                                          "mirostat_tau",
                                          "model",
                                          "n_cache_reuse",
                                          "n_discard",
                                          "n_keep",
                                          "prediction",
                                          "prompt_cache_key",
                                          "prompt_cache_retention",
                                          "return_progress",
                                          "safety_identifier",
                                          "service_tier",
                                          "store",
                                          "stream_options",
                                          "timings_per_token",
                                          "truncation",
                                          "user",
                                          "xtc_threshold"};

/// These would change the answer, and Keel lacks them. Each is taken only with the value that turns it off,
/// in JSON.
using Neutral = std::pair<std::string_view, std::string_view>;
constexpr Neutral kUnimplemented[] = {{"adaptive_target", "-1"},
                                      {"allowed_token_ids", "null"},
                                      {"audio", "null"},
                                      {"background", "false"},
                                      {"bad_words", "[]"},
                                      {"best_of", "1"},
                                      {"chat_template", "\"\""},
                                      {"container", "null"},
                                      {"conversation", "null"},
                                      {"documents", "[]"},
                                      {"dry_multiplier", "0"},
                                      {"dynatemp_range", "0"},
                                      {"echo", "false"},
                                      {"function_call", "\"none\""},
                                      {"functions", "[]"},
                                      {"grammar_lazy", "false"},
                                      {"grammar_triggers", "[]"},
                                      {"guided_choice", "null"},
                                      {"guided_grammar", "null"},
                                      {"guided_json", "null"},
                                      {"guided_regex", "null"},
                                      {"include_stop_str_in_output", "false"},
                                      {"length_penalty", "1"},
                                      {"mcp_servers", "[]"},
                                      {"min_keep", "0"},
                                      {"min_tokens", "0"},
                                      {"mirostat", "0"},
                                      {"modalities", "[\"text\"]"},
                                      {"n_indent", "0"},
                                      {"n_probs", "0"},
                                      {"post_sampling_probs", "false"},
                                      {"prompt", "null"},
                                      {"prompt_logprobs", "null"},
                                      {"reasoning_budget_message", "\"\""},
                                      {"samplers", "null"},
                                      {"skip_special_tokens", "true"},
                                      {"stop_token_ids", "[]"},
                                      {"structured_outputs", "null"},
                                      {"suffix", "\"\""},
                                      {"t_max_predict_ms", "-1"},
                                      {"tfs_z", "1"},
                                      {"top_a", "0"},
                                      {"top_logprobs", "0"},
                                      {"top_n_sigma", "-1"},
                                      {"truncate_prompt_tokens", "null"},
                                      {"typical_p", "1"},
                                      {"use_beam_search", "false"},
                                      {"web_search_options", "null"},
                                      {"xtc_probability", "0"}};

}  // namespace

void note_ignored(std::string_view kind, std::string_view name) {
  constexpr std::size_t kMostNames = 1000;
  struct Noted {
    std::mutex mutex;
    std::set<std::string> lines;
  };
  static NoDestructor<Noted> noted;
  const std::string line = fmt::format("ignoring {} '{}' in requests", kind, printable(name));
  const std::lock_guard lock(noted->mutex);
  if (noted->lines.size() < kMostNames && noted->lines.insert(line).second)
    log_message(LogLevel::kWarning, line);
}

Json Fields::take(std::string_view name) {
  current_ = name;
  taken_.insert(current_);
  return object_[name];
}

Status Fields::wrong(std::string_view expected) const {
  if (object_[current_].is_null())
    return error(kInvalid, "'{}' is missing, and must be {}", current_, expected);
  // Prompts stay out of messages, which clients log.
  const Json value = object_[current_];
  const bool is_short = !value.is_array() && !value.is_object() && current_ != "messages";
  return error(kInvalid, "'{}' must be {}{}", current_, expected, is_short ? ", not " + value.excerpt() : "");
}

Status Fields::read(std::string_view name, bool& target) {
  const Json value = take(name);
  if (!value.is_null() && !value.boolean()) return wrong("true or false");
  target = value.boolean().value_or(target);
  return {};
}

Status Fields::read(std::string_view name, std::int32_t& target, std::int32_t min, std::int32_t max) {
  const Json value = take(name);
  if (value.is_null()) return {};
  const std::optional<std::int64_t> number = value.integer();
  if (!number || *number < min || (*number > max && max != INT32_MAX))
    return wrong(
        fmt::format("a whole number from {}{}", min, max == INT32_MAX ? " on" : fmt::format(" to {}", max)));
  target = static_cast<std::int32_t>(std::min<std::int64_t>(*number, max));
  return {};
}

Status Fields::read(std::string_view name, float& target, float min, float max) {
  const Json value = take(name);
  if (value.is_null()) return {};
  if (!value.real() || *value.real() < min || *value.real() > max)
    return wrong(fmt::format("a number from {} to {}", min, max));
  target = static_cast<float>(*value.real());
  return {};
}

Status Fields::read(std::string_view name, std::string& target) {
  const Json value = take(name);
  if (!value.is_null() && !value.string()) return wrong("a string");
  if (value.string()) target = *value.string();
  return {};
}

Status Fields::check_the_rest() {
  for (const auto& [name, value] : object_.members()) {
    if (name == "speculative" || name.starts_with("speculative.")) continue;  // They change only the speed.
    if (value.is_null() || taken_.contains(name) || std::ranges::count(kHarmless, name) > 0) continue;
    const Neutral* known = std::ranges::find(kUnimplemented, name, &Neutral::first);
    if (known == std::end(kUnimplemented)) {
      note_ignored("the unknown field", name);
      continue;
    }
    const std::string given = value.integer() ? std::to_string(*value.integer()) : value.text();
    // llama.cpp turns these off with any value up to 0.
    if (given == known->second || (known->second == "-1" && given == "0" && name != "adaptive_target"))
      continue;
    current_ = name;
    return error(StatusCode::kUnsupported, "the parameter '{}' is not supported{}", name,
                 known->second != "null" ? fmt::format(", except as {}", known->second) : "");
  }
  return {};
}

}  // namespace keel::server
