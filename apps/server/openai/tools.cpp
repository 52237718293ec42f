#include "server/openai/tools.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/strings.h"
#include "chat/chat_template.h"
#include "grammar/schema.h"

namespace keel::server {
namespace {

using grammar::RuleId;
using grammar::Rules;

constexpr std::string_view kCallStart = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";

class CallGrammar {
 public:
  explicit CallGrammar(const Toolbox& toolbox) : toolbox_(toolbox) {}

  Result<Grammar> build(const Json& answer_schema, Thinking thinking) {
    KEEL_ASSIGN(any_schema_, Json::parse_message("{}", "", 2));
    KEEL_ASSIGN(any_object_, add_schema(syntax_, any_schema_, budget_, grammar::kObject));
    KEEL_ASSIGN(const RuleId calls, after_the_marker());
    const std::span<const std::string_view> markers = call_markers(toolbox_.format);
    for (const std::string_view marker : markers) rules_.allow_marker(marker);
    rules_.allow_marker(kCallEnd);
    const RuleId root =
        rules_.choice({rules_.sequence({rules_.text(markers.empty() ? "" : markers[0]), calls})});
    if (!toolbox_.must_call && answer_schema.is_null()) {
      rules_.has_free_text = true;
      const RuleId answer =
          markers.empty() ? rules_.choice({root, text_that_is_no_object()}) : text_until(markers, calls);
      return std::move(rules_).finish(after_thinking(answer, thinking));
    }
    if (!toolbox_.must_call) {
      KEEL_ASSIGN(const RuleId value, add_schema(syntax_, answer_schema, budget_));
      rules_.extend(root, value);
    }
    return std::move(rules_).finish(root);
  }

 private:
  Result<RuleId> arguments_of(const Tool& tool) {
    if (!tool.is_strict && !toolbox_.must_call) return any_object_;
    if (tool.parameters.is_null()) return rules_.text("{}");
    const Result<RuleId> exact = add_schema(syntax_, tool.parameters, budget_, grammar::kObject);
    if (!exact.ok() && exact.status().code() != StatusCode::kOutOfRange && !tool.is_strict)
      return any_object_;
    KEEL_TRY(exact.status().within(fmt::format("the tool '{}'", printable(tool.name))));
    return *exact;
  }

  Result<RuleId> after_the_marker() {
    const RuleId call = rules_.choice({});
    for (const Tool& tool : toolbox_.tools) {
      KEEL_ASSIGN(const RuleId arguments, arguments_of(tool));
      const grammar::JsonSyntax::Member members[] = {
          {"name", rules_.text(json_string(tool.name))},
          {toolbox_.format == ToolFormat::kLlama ? "parameters" : "arguments", arguments}};
      rules_.extend(call, syntax_.object(members));
    }
    const std::int32_t most = toolbox_.may_call_several ? grammar::kUnbounded : 1;
    if (toolbox_.format == ToolFormat::kLlama) return call;
    if (toolbox_.format == ToolFormat::kGranite)
      return rules_.sequence({syntax_.space, syntax_.array({}, call, 1, most)});
    const RuleId closed = rules_.sequence({syntax_.space, call, syntax_.space, rules_.text(kCallEnd)});
    const RuleId another = rules_.sequence({syntax_.space, rules_.text(kCallStart), closed});
    return rules_.sequence({closed, rules_.repeat(another, 0, most == 1 ? 0 : most),
                            most == 1 ? Rules::kEmptyText : syntax_.space});
  }

  /// A model may name a marker while it thinks.
  RuleId after_thinking(RuleId answer, Thinking thinking) {
    if (thinking == Thinking::kNever) return answer;
    for (const std::string_view marker : {kThinkStart, kThinkEnd}) rules_.allow_marker(marker);
    const RuleId blank = rules_.repeat(rules_.one_of(" \t\r\n"), 0, 8);
    const RuleId thought = text_until({&kThinkEnd, 1}, rules_.sequence({blank, answer}));
    if (thinking == Thinking::kHasStarted) return thought;
    return rules_.choice({answer, rules_.sequence({blank, rules_.text(kThinkStart), thought})});
  }

  RuleId text_that_is_no_object() {
    grammar::ByteSet first;
    first.set();
    for (const unsigned char byte : std::string_view("{ \t\r\n")) first.reset(byte);
    return rules_.optional(
        rules_.sequence({rules_.byte_of(first), rules_.repeat(rules_.byte_from(0, 255), 0)}));
  }

  /// Any text, but a marker must be followed by `calls`. There is a rule for each start of a marker.
  RuleId text_until(std::span<const std::string_view> markers, RuleId calls) {
    std::map<std::string, RuleId> after;
    for (const std::string_view marker : markers) {
      for (std::size_t size = 0; size < marker.size(); ++size)
        after.try_emplace(std::string(marker.substr(0, size)), rules_.choice({Rules::kEmptyText}));
      after.emplace(marker, calls);
    }
    for (const auto& [start, rule] : after) {
      if (rule == calls) continue;
      std::map<RuleId, grammar::ByteSet> ways;
      for (std::size_t byte = 0; byte < 256; ++byte) {
        const auto longer = after.find(start + static_cast<char>(byte));
        ways[longer != after.end() ? longer->second : after.at(byte == '<' ? "<" : "")].set(byte);
      }
      for (const auto& [next, bytes] : ways)
        rules_.extend(rule, rules_.sequence({rules_.byte_of(bytes), next}));
    }
    return after.at("");
  }

  const Toolbox& toolbox_;
  Rules rules_;
  grammar::JsonSyntax syntax_{rules_};
  grammar::Budget budget_;
  Json any_schema_;
  RuleId any_object_ = Rules::kImpossible;
};

/// Takes the text up to the end of the object that it starts with, or all of it.
std::string_view take_object(std::string_view& text) {
  std::size_t end = 0;
  bool is_in_string = false;
  for (std::int64_t depth = 0; end < text.size() && (end == 0 || depth > 0); ++end) {
    if (text[end] == '"') is_in_string = !is_in_string;
    if (is_in_string && text[end] == '\\') {
      ++end;
    } else if (!is_in_string && (text[end] == '{' || text[end] == '}')) {
      depth += text[end] == '{' ? 1 : -1;
    }
  }
  const std::string_view object = text.substr(0, end);
  text.remove_prefix(object.size());
  return object;
}

/// Printing the arguments anew would round their long numbers.
std::string as_written(const Json& arguments, std::string_view call) {
  call.remove_prefix(std::min(call.find('{', 1), call.size()));
  const std::string_view first = take_object(call);
  const Result<Json> parsed = Json::parse_message(first, "the arguments", first.size());
  return parsed.ok() && parsed->text() == arguments.text() ? std::string(first) : arguments.text();
}

}  // namespace

std::optional<ToolFormat> tool_format_of(std::string_view chat_template) {
  const auto has = [&](std::string_view part) { return chat_template.find(part) != std::string_view::npos; };
  if (has(engine::kGraniteCallMarker)) return ToolFormat::kGranite;
  if (has(kCallEnd) && has("arguments") && !has("<function=") && !has("<arg_key>")) return ToolFormat::kQwen;
  if (has("<|start_header_id|>") && has("\"parameters\"")) return ToolFormat::kLlama;
  return std::nullopt;
}

std::span<const std::string_view> call_markers(ToolFormat format) {
  // Granite also spells its marker out, without the bars.
  static constexpr std::string_view kMarkers[] = {engine::kGraniteCallMarker, kCallStart};
  return std::span(kMarkers).last(format == ToolFormat::kGranite ? 2 : format == ToolFormat::kQwen ? 1 : 0);
}

Result<std::optional<Grammar>> Toolbox::grammar(const Json& answer_schema, Thinking thinking) const {
  // Llama has no marker, so only the whole answer tells whether it is a call.
  if (format == ToolFormat::kLlama && !must_call && answer_schema.is_null() &&
      std::ranges::none_of(tools, &Tool::is_strict))
    return std::optional<Grammar>();
  KEEL_ASSIGN(Grammar built, CallGrammar(*this).build(answer_schema, thinking));
  return std::optional(std::move(built));
}

std::vector<ToolCall> Toolbox::read_calls(std::string_view text) const {
  std::vector<ToolCall> calls;
  while (text.find('{') != std::string_view::npos) {
    text.remove_prefix(text.find('{'));
    const std::string_view written = take_object(text);
    const Result<Json> call = Json::parse_message(written, "a call", written.size());
    const std::string_view name = call.ok() ? (*call)["name"].string().value_or("") : "";
    const Json arguments =
        call.ok() ? (*call)[call->contains("arguments") ? "arguments" : "parameters"] : Json();
    if (!arguments.is_object() || std::ranges::count(tools, name, &Tool::name) == 0) {
      text = written;
      break;
    }
    calls.push_back({{}, std::string(name), as_written(arguments, written)});
  }
  if (format == ToolFormat::kLlama && !trim(text).empty()) return {};
  if (!may_call_several && calls.size() > 1) calls.resize(1);
  return calls;
}

}  // namespace keel::server
