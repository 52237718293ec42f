#include "server/metrics.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/utf8.h"

namespace keel::server {
namespace {

struct Sample {
  std::string_view name;
  std::uint64_t value;
  std::string_view help;
};

std::vector<Sample> samples_of(const Activity& activity) {
  std::vector<Sample> samples;
  const auto add = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    samples.push_back({name, value, help});
  };
  const std::size_t running = std::min(activity.requests, activity.slots);
  add("healthy", activity.fault.ok() && activity.recovery.empty() ? 1 : 0, "Whether /health answers 200.");
  add("slots", activity.slots, "Requests that can run at once.");
  add("requests_running", running, "Requests that have a slot.");
  add("requests_waiting", activity.requests - running, "Requests that wait for a slot.");
  add("requests_abandoned_total", activity.abandoned, "Requests whose client left before their end.");
  add("prompt_tokens_total", activity.generator.prompt_tokens, "Tokens of prompts, cached or not.");
  add("cached_tokens_total", activity.generator.reused_tokens, "Tokens of prompts that the KV cache had.");
  add("generated_tokens_total", activity.generator.generated_tokens, "Tokens of answers.");
  add("computed_tokens_total", activity.generator.computed_tokens,
      "Tokens that went through the model, except rejected drafts.");
  add("drafted_tokens_total", activity.generator.drafted_tokens, "Guessed tokens that the model verified.");
  add("accepted_tokens_total", activity.generator.accepted_tokens, "Guessed tokens that were right.");
  add("cache_capacity_bytes", activity.generator.cache_capacity_bytes, "The size of the cache's pools.");
  add("cache_used_bytes", activity.generator.cache_used_bytes, "Held by requests and by cached prompts.");
  add("preemptions_total", activity.generator.preemptions, "Times that a request was paused for another.");
  return samples;
}

std::string labels_of(std::string_view model, std::string_view other = {}) {
  if (model.empty()) return other.empty() ? "" : fmt::format("{{{}}}", other);
  std::string escaped;
  text::Utf8Stream valid;
  for (const char byte : valid.push(model)) {
    if (byte == '\\' || byte == '"' || byte == '\n') escaped += '\\';
    escaped += byte == '\n' ? 'n' : byte;
  }
  return fmt::format("{{model=\"{}\"{}{}}}", escaped, other.empty() ? "" : ",", other);
}

}  // namespace

std::string write_metrics(const std::map<std::string, Activity>& models,
                          const std::map<int, std::uint64_t>& replies) {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP keel_{0} {2}\n# TYPE keel_{0} {1}\n", name, type, help);
  };
  const std::vector<Sample> kinds = samples_of({});
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    declare(kinds[i].name, kinds[i].name.ends_with("_total") ? "counter" : "gauge", kinds[i].help);
    for (const auto& [model, activity] : models)
      text += fmt::format("keel_{}{} {}\n", kinds[i].name, labels_of(model), samples_of(activity)[i].value);
  }

  declare("http_replies_total", "counter", "Replies, by status.");
  for (const auto& [status, count] : replies)
    text += fmt::format("keel_http_replies_total{{status=\"{}\"}} {}\n", status, count);

  declare("first_token_seconds", "histogram", "From a request's entering the queue to its first token.");
  for (const auto& [model, activity] : models) {
    for (std::size_t i = 0; i < activity.latencies.size(); ++i) {
      const std::string bound =
          i < Activity::kLatencyBounds.size() ? fmt::format("{}", Activity::kLatencyBounds[i]) : "+Inf";
      text += fmt::format("keel_first_token_seconds_bucket{} {}\n",
                          labels_of(model, fmt::format("le=\"{}\"", bound)), activity.latencies[i]);
    }
    text += fmt::format("keel_first_token_seconds_sum{0} {1}\nkeel_first_token_seconds_count{0} {2}\n",
                        labels_of(model), activity.latency_seconds, activity.latencies.back());
  }
  return text;
}

}  // namespace keel::server
