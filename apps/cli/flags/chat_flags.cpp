#include "cli/flags/chat_flags.h"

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
  line.add_flag("--jinja", "", [] {});
}

Result<ChatOptions> ChatFlags::options() const {
  ChatOptions options = options_;
  if (template_file_.empty()) return options;
  KEEL_ASSIGN(options.template_source, text::read_prompt_file(template_file_));
  if (options.template_source.empty()) return Status(StatusCode::kBadData, template_file_ + " is empty");
  return options;
}

}  // namespace keel::cli
