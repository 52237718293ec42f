#include "server/metrics.h"

#include <fmt/core.h>

#include <algorithm>

namespace keel::server {

std::string write_metrics(const Activity& activity, const std::map<int, std::uint64_t>& replies) {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    text += fmt::format("# HELP keel_{0} {2}\n# TYPE keel_{0} {1}\n", name, type, help);
  };
  const auto add = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("keel_{} {}\n", name, value);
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

  declare("http_replies_total", "counter", "Replies, by status.");
  for (const auto& [status, count] : replies)
    text += fmt::format("keel_http_replies_total{{status=\"{}\"}} {}\n", status, count);

  declare("first_token_seconds", "histogram", "From a request's entering the queue to its first token.");
  for (std::size_t i = 0; i < activity.latencies.size(); ++i) {
    text += fmt::format(
        "keel_first_token_seconds_bucket{{le=\"{}\"}} {}\n",
        i < Activity::kLatencyBounds.size() ? fmt::format("{}", Activity::kLatencyBounds[i]) : "+Inf",
        activity.latencies[i]);
  }
  return text + fmt::format("keel_first_token_seconds_sum {}\nkeel_first_token_seconds_count {}\n",
                            activity.latency_seconds, activity.latencies.back());
}

}  // namespace keel::server
