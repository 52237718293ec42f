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
        options_.template_source = text;
        return text.find('{') != std::string_view::npos ? Status()
                                                        : wrong_value(text, "the text of a Jinja template");
      });
  line.add_value("--chat-template-file", "FILE", "The same, from a file", into_text(template_file_));
  line.add_value("--chat-template-kwargs", "JSON", R"(Variables for it, such as {"enable_thinking": false})",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const jinja::Value value,
                               jinja::parse_json(text, jinja::Author::kUser, "the value"));
                   options_.variables = text;
                   return value.is<jinja::Dict>() ? Status() : wrong_value(text, "a JSON object");
                 });
  line.add_value("-rea,--reasoning", "WHEN", "on, off or auto: sets the template's enable_thinking",
                 [this](std::string_view text) -> Status {
                   KEEL_ASSIGN(const std::size_t choice,
                               parse_choice(text, {"auto", "-1", "off", "on", "0", "1", "false", "true",
                                                   "disabled", "enabled"}));
                   reasons_ = choice < 2 ? std::nullopt : std::optional(choice % 2 == 1);
                   return {};
                 });
  line.add_value("--reasoning-effort", "LEVEL", "Sets the template's reasoning_effort", into_text(effort_));
  line.add_flag("--jinja", "", [] {});
}

Result<std::string> ChatFlags::variables() const {
  const bool has_effort = !effort_.empty() && effort_ != "default";
  if (!reasons_ && !has_effort) return options_.variables;
  KEEL_ASSIGN(const Json given,
              Json::parse(options_.variables.empty() ? "{}" : options_.variables, "--chat-template-kwargs"));
  JsonValue all = given.value();
  const auto set = [&](const char* name, const JsonValue& value, std::string_view flag) -> Status {
    if (all.contains(name) && to_json_text(all[name]) != to_json_text(value))
      return error(kInvalid, "{} contradicts {} in --chat-template-kwargs. Give only one of them.", flag,
                   name);
    all[name] = value;
    return {};
  };
  if (reasons_) KEEL_TRY(set("enable_thinking", *reasons_, "--reasoning"));
  if (has_effort) KEEL_TRY(set("reasoning_effort", effort_, "--reasoning-effort"));
  return to_json_text(all);
}

Result<ChatOptions> ChatFlags::options() const {
  ChatOptions options = options_;
  KEEL_ASSIGN(options.variables, variables());
  if (template_file_.empty()) return options;
  KEEL_ASSIGN(options.template_source, text::read_prompt_file(template_file_));
  if (options.template_source.empty()) return Status(StatusCode::kBadData, template_file_ + " is empty");
  return options;
}

}  // namespace keel::cli
