#include "cli/flags/serve_flags.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "os/process.h"
#include "os/text_file.h"

namespace keel::cli {

void ServeFlags::declare(CommandLine& line) {
  engine.declare(line, "The most tokens in a request (default: the model's, shrunk to fit)", false);
  line.add_value("--models-dir", "DIR",
                 "Serve the models in this folder, each loaded when a request names it",
                 into_text(models_folder));
  line.add_value("--models-max", "N", "The most of those that stay loaded; 0 is any number (default: 4)",
                 into_integer(most_models, 0));
  line.add_value("--host", "HOST", "Any but loopback needs --api-key or --insecure (default: 127.0.0.1)",
                 into_text(address.host));
  line.add_value("--port", "N", "0 picks one (default: 8080)", into_integer(address.port, 0, UINT16_MAX));
  line.add_value(
      "-np,--parallel", "N", "Requests that run at once (default: 4)",
      [this](std::string_view text) { return text == "-1" ? Status() : into_integer(slots, 1, 256)(text); });
  line.add_value("--queue", "N", "Requests that may wait (default: 64)", into_integer(queue, 0, 448));
  cache.declare_memory(line);
  cache.declare_disk(line);
  speculation.declare(line);
  line.add_value("--api-key", "KEY,...", "What clients must send (default: $KEEL_API_KEY)",
                 [this](std::string_view text) { return add_keys(text, ','); });
  line.add_value("--api-key-file", "FILE", "The same, one on each line", into_text(key_file));
  line.add_value("--cors,--cors-origins", "ORIGIN,...",
                 "Web pages that may call, such as http://localhost:3000, or *",
                 [this](std::string_view text) { return add_origins(text); });
  line.add_value("--allow-host", "NAME,...", "Names besides localhost for a loopback server without a key",
                 [this](std::string_view text) {
                   for (const std::string_view name : list_items(text))
                     access.hosts.push_back(ascii_lower(name));
                   return Status();
                 });
  line.add_value("-a,--alias", "NAME", "The model's name in replies", into_text(alias));
  line.add_value("--drain-timeout", "SECONDS", "How long answers may go on after SIGTERM (default: 60)",
                 into_real(drain_seconds, 0, 1e6));
  line.add_flag("--log-prompts", "Print the body of each request", [this] { logs_prompts = true; });
  line.add_flag("--no-cache-prompt", "Reuse no prompts, unless a request sets cache_prompt",
                [this] { caches_prompts = false; });
  line.add_flag("--cache-prompt", "", [this] { caches_prompts = true; });
  line.add_value("-n,--predict,--n-predict", "N", "The default of max_tokens", into_integer(max_tokens, -2));
  line.add_flag("--no-ui,--no-webui", "Serve no chat page", [this] { has_page = false; });
  line.add_flag("--ui,--webui", "", [this] { has_page = true; });
  line.add_flag("--embedding,--embeddings", "", [this] { embeds = true; });
  embedding.declare(line);
  line.add_check([this, &line] { return check_models(line); });
  chat.declare(line);
  sampling.declare(line);
  line.add_check(
      [this, &line] { return is_leader() ? settle_access(line.workers->is_insecure()) : Status(); });
}

Status ServeFlags::add_keys(std::string_view text, char separator) {
  const std::vector<std::string_view> keys = list_items(text, separator);
  access.keys.insert(access.keys.end(), keys.begin(), keys.end());
  return keys.empty() ? Status(kInvalid, "the key is empty") : Status();
}

Status ServeFlags::add_origins(std::string_view text) {
  for (std::string_view origin : list_items(text)) {
    if (origin.ends_with('/')) origin.remove_suffix(1);
    if (origin != "*" && origin != "null" && origin.find("://") == std::string_view::npos)
      return wrong_value(origin, "an origin, such as http://localhost:3000");
    access.origins.push_back(ascii_lower(origin));
  }
  return {};
}

Status ServeFlags::settle_access(bool is_insecure) {
  if (!key_file.empty()) {
    KEEL_ASSIGN(const std::string keys, text::read_prompt_file(key_file));
    KEEL_TRY(add_keys(keys, '\n').within(key_file));
  }
  if (const std::string_view keys = trusted_environment("KEEL_API_KEY"); access.keys.empty() && !keys.empty())
    KEEL_TRY(add_keys(keys, ',').within("KEEL_API_KEY"));
  if (address.host.starts_with('[') && address.host.ends_with(']'))
    address.host = address.host.substr(1, address.host.size() - 2);
  KEEL_ASSIGN(const std::vector<Address> numeric, address.resolve());
  address = numeric.front();
  if (!access.keys.empty() || !address.is_loopback()) access.hosts.emplace_back("*");
  if (!access.keys.empty() || address.is_loopback() || is_insecure) return {};
  return error(kInvalid,
               "other machines can reach {}, so it needs --api-key, or --insecure to let anybody in",
               address.host);
}

Status ServeFlags::check_models(const CommandLine& line) const {
  if (engine.source().name.empty() == models_folder.empty())
    return {kInvalid, models_folder.empty()
                          ? "a model (-m PATH or -hf OWNER/NAME) or --models-dir is required"
                          : "give a model or --models-dir, not both"};
  constexpr std::string_view kOfOneModel =
      "--alias --lora --lora-scaled --override-kv --spec-draft-model --spec-draft-hf --pooling --rerank";
  for (const auto& [option, value] : line.given()) {
    const auto is_this = [&, given = line.find(option)](std::string_view own) {
      return given != nullptr && line.find(own) == given;
    };
    if (!models_folder.empty() && std::ranges::any_of(split(kOfOneModel, ' '), is_this))
      return error(kInvalid, "{} is for one model, and cannot go with --models-dir", option);
  }
  return {};
}

}  // namespace keel::cli
