#include "cli/flags/chat_flags.h"

#include "base/errors.h"
#include "base/json_value.h"
#include "cli/flags/values.h"
#include "jinja/template.h"
#include "os/text_file.h"

namespace keel::cli {

void ChatFlags::declare(CommandLine& line) {
  line.add_value(
      "--chat-template", "JINJA", "In place of the model's template", [this](std::string_view text) {
        request_.options.template_source = text;
        return text.find('{') != std::string_view::npos ? Status()
                                                        : wrong_value(text, "the text of a Jinja template");
      });
  line.add_value("--chat-template-file", "FILE", "The same, from a file", into_text(template_file_));
  line.add_value("--chat-template-kwargs", "JSON", R"(Variables for it, such as {"enable_thinking": false})",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const jinja::Value value,
                               jinja::parse_json(text, jinja::Author::kUser, "the value"));
                   request_.options.variables = text;
                   return value.is<jinja::Dict>() ? Status() : wrong_value(text, "a JSON object");
                 });
  line.add_value("-rea,--reasoning", "WHEN", "Whether the model reasons: on, off or auto",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const std::size_t choice,
                               parse_choice(text, {"auto", "-1", "off", "on", "0", "1", "false", "true",
                                                   "disabled", "enabled"}));
                   request_.reasons = choice < 2 ? std::nullopt : std::optional(choice % 2 == 1);
                   return {};
                 });
  line.add_value("--reasoning-effort", "LEVEL", "Sets the template's reasoning_effort",
                 into_text(request_.reasoning_effort));
  line.add_value("--reasoning-budget", "N", "Most tokens of reasoning (default: -1, no limit)",
                 into_integer(budget_, -1));
  line.add_flag("--no-prefill-assistant", "Answer a last message of the assistant's instead of continuing it",
                [this] { request_.continues = false; });
  line.add_flag("--prefill-assistant", "", [this] { request_.continues = true; });
  line.add_flag("--jinja", "", [] {});
}

Status ChatFlags::check_variables() const {
  const std::string& variables = request_.options.variables;
  KEEL_ASSIGN(const Json given, Json::parse(variables.empty() ? "{}" : variables, "--chat-template-kwargs"));
  const auto check = [&](const char* name, const JsonValue& value, std::string_view flag) -> Status {
    if (!given.contains(name) || given[name].text() == to_json_text(value)) return {};
    return error(kInvalid, "{} contradicts {} in --chat-template-kwargs. Give only one of them.", flag, name);
  };
  if (request_.reasons) KEEL_TRY(check("enable_thinking", *request_.reasons, "--reasoning"));
  const std::string& effort = request_.reasoning_effort;
  return effort.empty() || effort == "default" ? Status()
                                               : check("reasoning_effort", effort, "--reasoning-effort");
}

Result<ChatRequest> ChatFlags::request() const {
  KEEL_TRY(check_variables());
  ChatRequest request = request_;
  if (request.reasoning_effort == "default") request.reasoning_effort.clear();
  if (budget_ == 0) request.reasons = false;
  if (template_file_.empty()) return request;
  KEEL_ASSIGN(request.options.template_source, text::read_prompt_file(template_file_));
  if (request.options.template_source.empty())
    return Status(StatusCode::kBadData, template_file_ + " is empty");
  return request;
}

}  // namespace keel::cli
