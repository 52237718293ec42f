#include "base/errors.h"
#include "chat/markup.h"
#include "chat/probe.h"

namespace keel::chat::known {

void add_reasoning(const ChatTemplate& chat_template, AnswerFormat& format) {
  constexpr std::pair<std::string_view, std::string_view> kPairs[] = {
      {"Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"},
      {"<think>", "</think>"},
      {"[THINK]", "[/THINK]"},
      {"<seed:think>", "</seed:think>"}};
  for (const bool is_in_source : {true, false}) {
    for (const auto& [start, end] : kPairs) {
      const bool is_known =
          is_in_source ? contains(chat_template.source(), start) || contains(chat_template.source(), end)
                       : is_token(chat_template.tokenizer(), start);
      if (!is_known) continue;
      format.reasoning_start = start;
      format.reasoning_end = end;
      return;
    }
  }
}

CallFormat generic_calls() {
  return {
      .openers = {"<tool_call>\n"}, .between = "\n</tool_call>\n<tool_call>\n", .closer = "\n</tool_call>"};
}

std::optional<CallFormat> calls_asked_for_in(std::string_view prompt) {
  // Granite 3 also spells its marker out, without the bars.
  if (contains(prompt, "<|tool_call|>"))
    return CallFormat{.openers = {"<|tool_call|>[", "<tool_call>["},
                      .between = ", ",
                      .closer = "]",
                      .has_preambles = false};
  if (contains(prompt, "<tool_call>")) return generic_calls();
  if (contains(prompt, "<|start_header_id|>"))
    return CallFormat{.openers = {"", "<|python_tag|>"}, .arguments_key = "parameters"};
  if (contains(prompt, "List of tools:")) {  // LFM
    return CallFormat{.arguments = CallFormat::Arguments::kPython,
                      .openers = {"<|tool_call_start|>["},
                      .after_name = {"("},
                      .between = "), ",
                      .closer = ")]<|tool_call_end|>"};
  }
  return std::nullopt;
}

AnswerFormat harmony() {
  AnswerFormat format{.reasoning_start = "<|channel|>analysis<|message|>",
                      .reasoning_end = "<|end|><|start|>assistant",
                      .content_end = "<|return|>",
                      .aside_start = "<|channel|>commentary<|message|>",
                      .calls = {.arguments = CallFormat::Arguments::kJson,
                                .openers = {" to=functions."},
                                .after_name = {},
                                .ending = "<|call|>",
                                .has_preambles = false}};
  // The recipient may come before or after the channel, and a type may follow both.
  for (const std::string type : {"", " json", " code", " <|constrain|>\x02"}) {
    for (const std::string channel : {"final", "commentary"})
      format.content_starts.push_back(fmt::format("<|channel|>{}{}<|message|>", channel, type));
    for (const std::string channel : {"", "<|channel|>commentary", "<|channel|>analysis"})
      format.calls.after_name.push_back(std::string(channel).append(type).append("<|message|>"));
  }
  for (const std::string channel : {"commentary", "analysis"})
    format.calls.openers.push_back("<|channel|>" + channel + " to=functions.");
  return format;
}

}  // namespace keel::chat::known
