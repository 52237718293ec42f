#include "keel/engine/chat.h"

#include <algorithm>

#include "base/json.h"
#include "chat/chat_template.h"
#include "jinja/failure.h"
#include "jinja/template.h"
#include "keel/base/cause.h"
#include "models/vocabulary_keys.h"
#include "runtime/model_state.h"

namespace keel {
namespace {

using jinja::Author;
using jinja::Dict;
using jinja::Text;

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor "
    "%}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

struct Rendering {
  std::string_view source;
  Text text;
};

/// Some templates spell a marker from the role, so the usual ones count as the template's own text.
Text role_text(std::string_view role) {
  constexpr std::string_view kRoles[] = {"system", "developer", "user",    "assistant",
                                         "tool",   "ipython",   "function"};
  return Text(role, std::ranges::count(kRoles, role) > 0 ? Author::kTemplate : Author::kUser);
}

/// Granite 3's template asks for calls in this form, but does not write out those of earlier turns.
Text content_of(const ChatMessage& message, std::string_view source) {
  Text content(message.content, message.role == "assistant" ? Author::kModel : Author::kUser);
  if (message.tool_calls.empty() || source.find(engine::kGraniteCallMarker) == std::string_view::npos ||
      source.find("tool_calls") != std::string_view::npos)
    return content;
  content.append(engine::kGraniteCallMarker);
  for (const ToolCall& call : message.tool_calls) {
    content.append(
        fmt::format(R"({}{{"name": {}, "arguments": {}}})", &call == message.tool_calls.data() ? "[" : ", ",
                    json_string(call.name), call.arguments.empty() ? "{}" : call.arguments),
        Author::kUser);
  }
  content.append("]");
  return content;
}

jinja::Value message_value(const ChatMessage& message, std::string_view source) {
  Dict members = {{Text("role"), role_text(message.role)}, {Text("content"), content_of(message, source)}};
  jinja::List calls;
  for (const ToolCall& call : message.tool_calls) {
    // Agents send back the malformed calls of other models too.
    const Result<jinja::Value> parsed =
        jinja::parse_json(call.arguments.empty() ? "{}" : call.arguments, Author::kUser, "the arguments");
    const jinja::Value arguments = parsed.ok() ? *parsed : Text(call.arguments, Author::kUser);
    calls.emplace_back(Dict{{Text("id"), Text(call.id, Author::kUser)},
                            {Text("type"), Text("function")},
                            {Text("function"), Dict{{Text("name"), Text(call.name, Author::kUser)},
                                                    {Text("arguments"), arguments}}}});
  }
  if (!calls.empty()) members.emplace_back(Text("tool_calls"), std::move(calls));
  if (!message.tool_call_id.empty())
    members.emplace_back(Text("tool_call_id"), Text(message.tool_call_id, Author::kUser));
  if (!message.name.empty()) members.emplace_back(Text("name"), Text(message.name, Author::kUser));
  if (!message.reasoning.empty())
    members.emplace_back(Text("reasoning_content"), Text(message.reasoning, Author::kModel));
  return members;
}

Result<Dict> template_variables(const text::Tokenizer& tokenizer, const ChatOptions& options) {
  Dict variables;
  if (!options.variables.empty()) {
    KEEL_ASSIGN(const jinja::Value given,
                jinja::parse_json(options.variables, Author::kUser, "the template's variables"));
    if (!given.is<Dict>())
      return error(kInvalid, "the template's variables must be a JSON object, not {}", given.kind());
    variables = *given.as<Dict>();
  }
  for (const std::string_view name : {"tools", "documents"}) {  // As transformers passes them.
    if (jinja::find(variables, name) == nullptr) variables.emplace_back(Text(name), jinja::None{});
  }
  jinja::set(variables, Text("add_generation_prompt"), options.add_generation_prompt);
  jinja::set(variables, Text("bos_token"), Text(tokenizer.piece(tokenizer.bos(), true)));
  jinja::set(variables, Text("eos_token"), Text(tokenizer.piece(tokenizer.eos(), true)));
  return variables;
}

Result<std::string_view> choose_template(const engine::ModelState& state, const ChatOptions& options,
                                         bool has_tools) {
  if (!options.template_source.empty()) return std::string_view(options.template_source);
  const formats::Metadata& metadata = state.model.file().metadata();
  const std::string key(models::vocabulary_keys::kChatTemplate);
  if (has_tools && metadata.contains(key + ".tool_use")) return metadata.string(key + ".tool_use");
  if (metadata.contains(key)) return metadata.string(key);
  KEEL_ASSIGN(const auto markers,
              state.tokenizer->encode("<|im_start|><|im_end|>", {.add_bos = false, .add_eos = false}));
  if (markers.size() == 2) return kChatMl;
  return error(StatusCode::kNotFound,
               "{} has no chat template, so it is probably a base model. Use its instruct version, continue "
               "a plain "
               "text with it, or give a template.",
               state.model.file().path())
      .with_cause(Cause::kNoChatTemplate);
}

Result<Rendering> render_conversation(const engine::ModelState& state, std::span<const ChatMessage> messages,
                                      const ChatOptions& options) try {
  KEEL_TRY(state.tokenizer.status());
  KEEL_ASSIGN(Dict variables, template_variables(*state.tokenizer, options));
  KEEL_ASSIGN(const std::string_view source,
              choose_template(state, options, jinja::find(variables, "tools")->truth()));
  jinja::List list;
  for (const ChatMessage& message : messages) list.push_back(message_value(message, source));
  jinja::set(variables, Text("messages"), std::move(list));
  Result<Text> text = jinja::render(source, variables);
  KEEL_TRY(text.status().within("the chat template"));
  return Rendering{source, *std::move(text)};
} catch (const jinja::Failure& failure) {
  return failure.status.within("the conversation");
}

/// A marker such as <tool_call> is often no control token. Users may not write one that the template has, and
/// only the template may write one that looks like a role's.
std::vector<bool> literal_bytes(const text::Tokenizer& tokenizer, const Rendering& rendering) {
  const Text& text = rendering.text;
  const std::set<std::string_view> of_template = tokenizer.user_defined_in(rendering.source);
  std::vector<bool> literal(text.size());
  for (const std::string_view marker : tokenizer.user_defined_in(text.view())) {
    const bool is_role = marker.starts_with("<|") && marker.ends_with("|>");
    const bool is_tag = marker.starts_with('<') || marker.starts_with('[');
    if (!is_role && !marker.ends_with("think>") && !(is_tag && of_template.contains(marker))) continue;
    for (std::size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, at + 1)) {
      for (std::size_t i = at; i < at + marker.size(); ++i)
        literal[i] = text.author(i) == Author::kUser || (is_role && text.author(i) == Author::kModel);
    }
  }
  return literal;
}

}  // namespace

Result<std::string_view> engine::chat_template(const Model& model, const ChatOptions& options,
                                               bool has_tools) {
  KEEL_TRY(ModelState::of(model).tokenizer.status());
  return choose_template(ModelState::of(model), options, has_tools);
}

Result<std::string> render_chat(const Model& model, std::span<const ChatMessage> messages,
                                const ChatOptions& options) noexcept {
  return guarded([&]() -> Result<std::string> {
    KEEL_ASSIGN(const Rendering rendering,
                render_conversation(engine::ModelState::of(model), messages, options));
    return std::string(rendering.text.view());
  });
}

Result<std::vector<Token>> tokenize_chat(const Model& model, std::span<const ChatMessage> messages,
                                         const ChatOptions& options) noexcept {
  return guarded([&]() -> Result<std::vector<Token>> {
    const engine::ModelState& state = engine::ModelState::of(model);
    KEEL_ASSIGN(const Rendering rendering, render_conversation(state, messages, options));
    const text::Tokenizer& tokenizer = *state.tokenizer;
    const Text& text = rendering.text;
    const std::vector<bool> literal = literal_bytes(tokenizer, rendering);
    const auto kind = [&](std::size_t at) {
      return std::pair<bool, bool>(text.author(at) == Author::kTemplate, literal[at]);
    };
    std::vector<text::Segment> segments;
    for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      while (end < text.size() && kind(end) == kind(begin)) ++end;
      segments.push_back({text.view().substr(begin, end - begin), kind(begin).first, kind(begin).second});
    }
    const auto length = static_cast<std::size_t>(std::max(options.context_length, 0));
    KEEL_ASSIGN(std::vector<Token> tokens,
                tokenizer.encode(segments, {.add_eos = false, .context_length = length}));
    if (tokenizer.adds_bos()) {
      const auto other = std::ranges::find_if(tokens, [&](Token token) { return token != tokenizer.bos(); });
      tokens.erase(tokens.begin() + 1, other);
    }
    return tokens;
  });
}

}  // namespace keel
