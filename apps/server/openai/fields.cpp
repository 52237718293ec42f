#include "server/openai/fields.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::server {
namespace {

/// These never change the answer.
constexpr std::string_view kHarmless[] = {"id_slot",
                                          "keep_alive",
                                          "metadata",
                                          "model",
                                          "prediction",
                                          "prompt_cache_key",
                                          "prompt_cache_retention",
                                          "return_progress",
                                          "safety_identifier",
                                          "service_tier",
                                          "store",
                                          "timings_per_token",
                                          "user"};

/// These change nothing with this value, in JSON.
using Neutral = std::pair<std::string_view, std::string_view>;
constexpr Neutral kNeutral[] = {{"best_of", "1"},
                                {"dry_multiplier", "0"},
                                {"dynatemp_range", "0"},
                                {"echo", "false"},
                                {"functions", "[]"},
                                {"function_call", "\"none\""},
                                {"grammar", "\"\""},
                                {"mirostat", "0"},
                                {"modalities", "[\"text\"]"},
                                {"suffix", "\"\""},
                                {"tfs_z", "1"},
                                {"typical_p", "1"},
                                {"verbosity", "\"medium\""},
                                {"xtc_probability", "0"}};

}  // namespace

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

Status Fields::refuse_the_rest() {
  for (const auto& [name, value] : object_.members()) {
    if (value.is_null() || taken_.contains(name) || std::ranges::count(kHarmless, name) > 0) continue;
    const Neutral* neutral = std::ranges::find(kNeutral, name, &Neutral::first);
    if (neutral != std::end(kNeutral) &&
        neutral->second == (value.integer() ? std::to_string(*value.integer()) : value.text()))
      continue;
    current_ = printable(name);
    return error(StatusCode::kUnsupported, "the parameter '{}' is not supported{}", current_,
                 neutral != std::end(kNeutral) ? fmt::format(", except as {}", neutral->second) : "");
  }
  return {};
}

}  // namespace keel::server
