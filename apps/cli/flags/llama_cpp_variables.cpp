#include "cli/flags/llama_cpp_variables.h"

#include <algorithm>

#include "base/strings.h"
#include "os/process.h"

namespace keel::cli {
namespace {

constexpr std::string_view kVariablePrefix = "LLAMA_ARG_";
constexpr std::string_view kCommandsWithVariables = "run chat serve embed logits tokenize perplexity plan";

/// LLAMA_ARG_TOP_K stands for --top-k. These are the names that break that rule.
constexpr std::string_view kIrregularNames =
    "batch=batch-size ubatch=ubatch-size n-parallel=parallel rope-scaling-type=rope-scaling "
    "think=reasoning-format "
    "think-budget=reasoning-budget think-budget-message=reasoning-budget-message static-path=path "
    "endpoint-metrics=metrics endpoint-props=props endpoint-slots=slots no-endpoint-slots=no-slots "
    "checkpoint-min-spacing-nt=checkpoint-min-step spec-draft-hf-repo=spec-draft-hf "
    "spec-draft-cache-type-k=spec-draft-type-k spec-draft-cache-type-v=spec-draft-type-v";

/// These options are switches whose opposite is not declared, or whose off state needs no option.
constexpr std::string_view kPlainSwitches =
    "swa-full cpu-moe backend-sampling rerank reranking connect props reuse-port";

/// In llama.cpp, only the server reads the variables of these options, so the other commands pass over them.
constexpr std::string_view kServerOptions =
    "ssl-key-file ssl-cert-file api-prefix cors-methods cors-headers cors-credentials connect "
    "kv-unified-per-slot "
    "embeddings reranking pooling models-dir models-preset tools agent mcp-servers-config mcp-servers-json "
    "prefill-assistant";
/// And these matter only where there is a conversation.
constexpr std::string_view kConversationOptions =
    "chat-template chat-template-file chat-template-kwargs reasoning reasoning-effort reasoning-format "
    "reasoning-budget reasoning-preserve no-reasoning-preserve skip-chat-parsing";
/// Only these can change a text's tokens.
constexpr std::string_view kTokenizerOptions =
    "model hf-repo hf-file model-url docker-repo override-kv offline";

bool is_listed(std::string_view list, std::string_view word) {
  return std::ranges::count(split(list, ' '), word) > 0;
}

/// The option's long spelling, without its dashes.
std::string option_of(std::string_view variable) {
  std::string name = ascii_lower(variable.substr(kVariablePrefix.size()));
  std::ranges::replace(name, '_', '-');
  for (const std::string_view entry : split(kIrregularNames, ' ')) {
    if (entry.starts_with(name + "=")) return std::string(entry.substr(name.size() + 1));
  }
  return name;
}

bool applies_to(std::string_view command, std::string_view option) {
  if (command == "tokenize") return is_listed(kTokenizerOptions, option);
  if (option == "context-shift") return is_listed("run chat serve", command);
  if (is_listed(kServerOptions, option)) return command == "serve";
  return !is_listed(kConversationOptions, option) || is_listed("chat serve", command);
}

void add_variable(CommandLine& line, const std::string& name, std::string value) {
  std::string option = option_of(name);
  std::string opposite = option.starts_with("no-") ? option.substr(3) : "no-" + option;
  const Option* declared = line.find("--" + option);
  if (declared == nullptr) return;
  if (declared->takes == Takes::kNothing || line.declares("--" + opposite) ||
      is_listed(kPlainSwitches, option)) {
    // As in llama.cpp, LLAMA_ARG_NO_NAME turns a switch off whatever its value is.
    const bool is_negation = option.starts_with("no-") && line.declares("--" + opposite);
    if (!is_negation && is_listed("off disabled false 0", ascii_lower(value))) std::swap(option, opposite);
    value.clear();
  }
  if (option == "model") opposite = "hf-repo";
  if (option == "hf-repo") opposite = "model";
  if (option == "spec-draft-model") opposite = "spec-draft-hf";
  if (option == "spec-draft-hf") opposite = "spec-draft-model";
  if (option == "chat-template") opposite = "chat-template-file";
  if (option == "chat-template-file") opposite = "chat-template";
  if (line.declares("--" + option) && applies_to(line.name(), option))
    line.add_variable({name, "--" + option, std::move(value), {"--" + opposite}});
}

}  // namespace

void add_llama_cpp_variables(CommandLine& line) {
  if (!is_listed(kCommandsWithVariables, line.name())) return;
  for (const std::string& name : environment_names(kVariablePrefix)) {
    if (const std::string_view value = trusted_environment(name.c_str()); !value.empty())
      add_variable(line, name, std::string(value));
  }
  if (const std::string_view key = trusted_environment("LLAMA_API_KEY");
      !key.empty() && line.declares("--api-key") && trusted_environment("KEEL_API_KEY").empty())
    line.add_variable({"LLAMA_API_KEY", "--api-key", std::string(key), {"--api-key-file"}});
}

}  // namespace keel::cli
