#include "chat/conversation.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/hash.h"
#include "base/json_value.h"
#include "base/strings.h"
#include "chat/markup.h"

namespace keel::chat {
namespace {

using jinja::Author;
using jinja::Text;

std::string python_arguments(const std::string& arguments) {
  const Result<Json> parsed = Json::parse_message(arguments, "the arguments", arguments.size());
  std::vector<std::string> all;
  for (const auto& [key, value] : parsed.ok() ? parsed->members() : Json::Members())
    all.push_back(fmt::format("{}={}", key,
                              value.is_null()    ? "None"
                              : !value.boolean() ? value.text()
                              : *value.boolean() ? "True"
                                                 : "False"));
  return join(all, ", ");
}

/// Writes calls as the model would. Keel does so only for formats with arguments in JSON or in Python.
void write_calls(std::span<const ToolCall> calls, const CallFormat& format, Text& out) {
  for (const ToolCall& call : calls) {
    const auto markup = [&](std::string_view text) {
      out.append(replaced(replaced(text, {&kWordHole, 1}, "0"), {&kNameHole, 1}, ""));
    };
    if (&call == calls.data() && out.size() > 0 && format.has_preambles) out.append("\n");
    const std::string arguments = call.arguments.empty() ? "{}" : call.arguments;
    markup(&call == calls.data() ? format.openers.front() : format.between.value_or("\n"));
    if (format.arguments == CallFormat::Arguments::kInObject) {
      out.append(fmt::format(R"({{"{}": {}, "{}": {}}})", format.name_key, json_string(call.name),
                             format.arguments_key, arguments),
                 Author::kUser);
    } else {
      out.append(call.name, Author::kUser);
      markup(format.after_name.front());
      out.append(format.arguments == CallFormat::Arguments::kPython ? python_arguments(arguments) : arguments,
                 Author::kUser);
    }
    if (&call == &calls.back()) markup(format.closer);
  }
}

Text describe(std::span<const Tool> tools, const CallFormat& format) {
  Text text(
      "# Tools\n\nYou can call these tools. Each line gives one, with the JSON schema of its arguments.\n\n");
  for (const Tool& tool : tools) {
    text.append(fmt::format(R"({{"name": {}, "description": {}, "parameters": {}}})", json_string(tool.name),
                            json_string(tool.description), tool.parameters.empty() ? "{}" : tool.parameters) +
                    "\n",
                Author::kUser);
  }
  text.append("\nTo call a tool, write the call in this form and stop:\n");
  const ToolCall example{{}, "tool_name", R"({"argument_name": "value"})"};
  write_calls({&example, 1}, format, text);
  text.append("\nYou will then get its result. If you need no tool, just answer.");
  return text;
}

Text wrapped(std::string_view tag, const Text& content) {
  Text text(fmt::format("<{}>\n", tag));
  text.append(content);
  text.append(fmt::format("\n</{}>", tag));
  return text;
}

void add_paragraph(Turn& turn, const Text& more) {
  if (turn.content.size() > 0 && more.size() > 0) turn.content.append("\n\n");
  turn.content.append(more);
}

/// Gives calls the ids that the template wants, and results the names of their tools.
void link_results(std::vector<Turn>& turns, TemplateTraits::Ids style) {
  std::map<std::string, ToolCall> latest;
  std::size_t count = 0;
  for (Turn& turn : turns) {
    const auto nine_characters = [](std::string_view id) {
      const bool fits = id.size() == 9 &&
                        std::ranges::all_of(id, [](unsigned char byte) { return std::isalnum(byte) != 0; });
      return fits ? std::string(id) : fmt::format("{:09x}", stable_hash(id) >> 28);
    };
    for (ToolCall& call : turn.calls) {
      ToolCall& known = latest[call.id];
      if (style == TemplateTraits::Ids::kNineCharacters) call.id = nine_characters(call.id);
      if (style == TemplateTraits::Ids::kNameAndIndex)
        call.id = fmt::format("functions.{}:{}", call.name, count++);
      known = {call.id, call.name};
    }
    if (turn.role != "tool") continue;
    if (const auto call = latest.find(turn.call_id); call != latest.end()) {
      turn.call_id = call->second.id;
      if (turn.name.empty()) turn.name = call->second.name;
    } else if (style == TemplateTraits::Ids::kNineCharacters) {
      turn.call_id = nine_characters(turn.call_id);
    }
  }
}

/// Makes a turn of each call, followed by its result.
std::vector<Turn> one_call_at_a_time(std::vector<Turn> turns) {
  std::vector<Turn> out;
  for (auto next = turns.begin(); next != turns.end();) {
    Turn turn = std::move(*next++);
    const std::vector<ToolCall> calls = std::exchange(turn.calls, {});
    if (calls.empty()) out.push_back(turn);
    const auto results_end =
        calls.empty() ? next
                      : std::find_if(next, turns.end(), [](const Turn& each) { return each.role != "tool"; });
    for (const ToolCall& call : calls) {
      out.push_back(std::exchange(turn, {"assistant"}));
      out.back().calls = {call};
      constexpr std::ptrdiff_t kFarthest = 256;
      const auto last = next + std::min(results_end - next, kFarthest);
      const auto result = std::find_if(next, last, [&](const Turn& each) { return each.call_id == call.id; });
      if (result != last) std::iter_swap(next, result);
      if (next != results_end) out.push_back(std::move(*next++));
    }
  }
  return out;
}

class Adapter {
 public:
  explicit Adapter(const ChatFormat& format) : format_(format), traits_(format.traits) {}

  void add(Turn turn) {
    if (turn.role == "system") return add_system(std::move(turn));
    if (turn.role == "tool" && !traits_.writes_results)
      return add_to_user(wrapped("tool_response", turn.content), false);
    if (!traits_.writes_calls) write_calls(std::exchange(turn.calls, {}), format_.answer.calls, turn.content);
    if (!turn.calls.empty() && !turn.reasoning.empty() && turn.content.size() > 0 &&
        !traits_.takes_reasoning_beside_text)
      turn.reasoning.append("\n\n").append(std::exchange(turn.content, {}).view());
    const bool repeats = last_is(turn.role) && turn.role != "tool" && turns_.back().calls.empty();
    if ((repeats && (!traits_.takes_repeated_roles || is_made_up_)) ||
        (turn.role == "user" && last_is("tool") && !traits_.takes_user_after_tool)) {
      add_paragraph(turns_.back(), turn.content);
      turns_.back().calls = std::move(turn.calls);
    } else {
      turns_.push_back(std::move(turn));
    }
    is_made_up_ = false;
  }

  std::vector<Turn> finish() { return std::move(turns_); }

 private:
  bool last_is(std::string_view role) const { return !turns_.empty() && turns_.back().role == role; }

  /// A new message of the user's would make many templates drop the reasoning before it.
  void add_to_user(const Text& text, bool may_join_result) {
    if (!last_is("user") && !(may_join_result && last_is("tool"))) {
      turns_.push_back({"user"});
      is_made_up_ = true;
    }
    add_paragraph(turns_.back(), text);
  }

  void add_system(Turn turn) {
    const bool is_leading = turns_.empty() || (turns_.size() == 1 && (last_is("system") || is_made_up_));
    if (traits_.takes_later_system || (turns_.empty() && traits_.takes_system))
      return turns_.push_back(std::move(turn));
    if (is_leading && traits_.takes_system) return add_paragraph(turns_.back(), turn.content);
    add_to_user(is_leading ? turn.content : wrapped("system-reminder", turn.content), true);
  }

  const ChatFormat& format_;
  const TemplateTraits& traits_;
  std::vector<Turn> turns_;
  bool is_made_up_ =
      false;  ///< Whether the last turn is a user's only because the template has no other role for it.
};

void fill_gaps(JsonValue& schema, int depth) {
  if (!schema.is_object()) schema = JsonValue::object();
  if (!schema.contains("type") || !schema["type"].is_string())
    schema["type"] = depth == 0 ? "object" : "string";
  const auto type = schema["type"].get<std::string>();
  if (depth > 0 && !schema.contains("description")) schema["description"] = "";
  if (type == "array") fill_gaps(schema["items"], depth + 1);
  if (type != "object") return;
  if (depth > 0 && !schema["additionalProperties"].is_object())
    schema["additionalProperties"] = JsonValue{{"type", "string"}};
  if (!schema["required"].is_array()) schema["required"] = JsonValue::array();
  if (!schema["properties"].is_object()) schema["properties"] = JsonValue::object();
  for (JsonValue& property : schema["properties"]) fill_gaps(property, depth + 1);
}

}  // namespace

std::vector<Turn> adapt(std::span<const ChatMessage> messages, std::span<const Tool> tools,
                        const ChatFormat& format) {
  std::vector<Turn> turns;
  for (const ChatMessage& message : messages) {
    turns.push_back(Turn::of(message));
    if (message.role == "developer") turns.back().role = "system";
    // Agents send back the malformed calls of other models too, and many templates take only an object.
    for (ToolCall& call : turns.back().calls) {
      const Result<Json> parsed = Json::parse_message(call.arguments, "the arguments", call.arguments.size());
      if (!call.arguments.empty() && (!parsed.ok() || !parsed->is_object()))
        call.arguments = to_json_text({{"malformed", call.arguments}});
    }
  }
  if (!tools.empty() && !format.traits.describes_tools) {
    if (turns.empty() || turns.front().role != "system") turns.insert(turns.begin(), {"system"});
    add_paragraph(turns.front(), describe(tools, format.answer.calls));
  }
  link_results(turns, format.traits.ids);
  if (!format.traits.writes_several_calls) turns = one_call_at_a_time(std::move(turns));
  Adapter adapter(format);
  for (Turn& turn : turns) adapter.add(std::move(turn));
  return adapter.finish();
}

std::vector<Turn> as_they_are(std::span<const ChatMessage> messages, const ChatFormat& format) {
  std::vector<Turn> turns;
  for (const ChatMessage& message : messages) {
    Turn& turn = turns.emplace_back(Turn::of(message));
    if (format.traits.asks_for_calls) write_calls(turn.calls, format.answer.calls, turn.content);
  }
  return turns;
}

Result<std::string> tools_as_json(std::span<const Tool> tools, bool fills_gaps) {
  JsonValue all = JsonValue::array();
  for (const Tool& tool : tools) {
    JsonValue function = {{"name", tool.name}};
    if (fills_gaps || !tool.description.empty()) function["description"] = tool.description;
    if (!tool.parameters.empty()) {
      KEEL_ASSIGN(const Json parameters,
                  Json::parse_message(tool.parameters, "a tool's parameters", tool.parameters.size()));
      function["parameters"] = parameters.value();
    }
    if (fills_gaps) fill_gaps(function["parameters"], 0);
    all.push_back(JsonValue{{"type", "function"}, {"function", std::move(function)}});
  }
  return tools.empty() ? std::string() : to_json_text(all);
}

}  // namespace keel::chat
