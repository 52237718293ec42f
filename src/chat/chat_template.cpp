#include "chat/chat_template.h"

#include <algorithm>

#include "chat/markup.h"
#include "jinja/failure.h"
#include "jinja/template.h"
#include "keel/base/cause.h"
#include "models/vocabulary_keys.h"
#include "runtime/model_state.h"

namespace keel::chat {
namespace {

using jinja::Author;
using jinja::Dict;
using jinja::Text;

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor "
    "%}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Some templates spell a marker from the role, so the usual ones count as the template's own text.
Text role_text(std::string_view role) {
  constexpr std::string_view kRoles[] = {"system", "developer", "user",    "assistant",
                                         "tool",   "ipython",   "function"};
  return Text(role, std::ranges::count(kRoles, role) > 0 ? Author::kTemplate : Author::kUser);
}

jinja::Value message_value(const Turn& turn, const TemplateTraits& traits) {
  Dict members = {{Text("role"), role_text(turn.role)}, {Text("content"), turn.content}};
  jinja::List calls;
  for (const ToolCall& call : turn.calls) {
    const Text text(call.arguments.empty() ? "{}" : call.arguments, Author::kUser);
    const Result<jinja::Value> parsed = jinja::parse_json(text.view(), Author::kUser, "the arguments");
    const jinja::Value arguments = parsed.ok() && !traits.wants_arguments_as_text ? *parsed : text;
    calls.emplace_back(Dict{{Text("id"), Text(call.id, Author::kUser)},
                            {Text("type"), Text("function")},
                            {Text("function"), Dict{{Text("name"), Text(call.name, Author::kUser)},
                                                    {Text("arguments"), arguments}}}});
  }
  if (!calls.empty()) members.emplace_back(Text("tool_calls"), std::move(calls));
  if (!turn.call_id.empty()) members.emplace_back(Text("tool_call_id"), Text(turn.call_id, Author::kUser));
  if (!turn.name.empty()) members.emplace_back(Text("name"), Text(turn.name, Author::kUser));
  const Text reasoning(turn.reasoning, Author::kModel);
  if (traits.reasoning_key.empty() && !turn.reasoning.empty()) {
    const auto part = [](std::string_view type, const Text& text) {
      return Dict{{Text("type"), Text(type)}, {Text(type), text}};
    };
    jinja::set(members, Text("content"),
               jinja::List{part("thinking", reasoning), part("text", turn.content)});
  } else if (!turn.reasoning.empty() || (traits.needs_reasoning && turn.role == "assistant")) {
    members.emplace_back(Text(traits.reasoning_key), reasoning);
  }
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

/// A marker such as <tool_call> is often no control token. Users may not write one that the template has, and
/// only the template may write one that looks like a role's.
std::vector<bool> literal_bytes(const text::Tokenizer& tokenizer, const Text& text, std::string_view markup) {
  const std::set<std::string_view> of_template = tokenizer.user_defined_in(markup);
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

Turn Turn::of(const ChatMessage& message) {
  return {
      message.role,       Text(message.content, message.role == "assistant" ? Author::kModel : Author::kUser),
      message.tool_calls, message.tool_call_id,
      message.name,       message.reasoning};
}

bool is_token(const text::Tokenizer& tokenizer, std::string_view text) {
  const auto tokens = tokenizer.encode(text, {.add_bos = false, .add_eos = false});
  return tokens.ok() && tokens->size() == 1 &&
         (tokenizer.piece(tokens->front()).empty() || tokenizer.user_defined_in(text).contains(text));
}

Result<ChatTemplate> ChatTemplate::choose(const Model& model, const ChatOptions& options, bool has_tools) {
  const engine::ModelState& state = engine::ModelState::of(model);
  KEEL_TRY(state.tokenizer.status());
  const text::Tokenizer& tokenizer = *state.tokenizer;
  KEEL_ASSIGN(Dict variables, template_variables(tokenizer, options));
  ChatTemplate chosen(tokenizer, std::move(variables));
  KEEL_ASSIGN(chosen.source_,
              choose_template(state, options, has_tools || jinja::find(chosen.variables_, "tools")->truth()));
  chosen.identity_ =
      fmt::format("{0}{4}{1}{4}{2}{4}{3}", chosen.source_, options.variables,
                  tokenizer.piece(tokenizer.bos(), true), tokenizer.piece(tokenizer.eos(), true), '\0');
  return chosen;
}

void ChatTemplate::set(std::string_view name, std::variant<bool, std::string_view> value) {
  const auto* text = std::get_if<std::string_view>(&value);
  jinja::set(variables_, Text(name),
             text != nullptr ? jinja::Value(Text(*text, Author::kUser)) : std::get<bool>(value));
  std::visit([&](auto each) { identity_ += fmt::format("{}{}={}", '\0', name, each); }, value);
}

Result<Text> ChatTemplate::render(std::span<const Turn> turns, const TemplateTraits& traits,
                                  std::string_view tools, bool adds_generation_prompt) const try {
  Dict variables = variables_;
  jinja::List list;
  for (const Turn& turn : turns) list.push_back(message_value(turn, traits));
  jinja::set(variables, Text("messages"), std::move(list));
  jinja::set(variables, Text("add_generation_prompt"), adds_generation_prompt);
  if (!tools.empty()) {
    KEEL_ASSIGN(jinja::Value parsed, jinja::parse_json(tools, Author::kUser, "the tools"));
    jinja::set(variables, Text("tools"), std::move(parsed));
  }
  // Many templates go through all the messages for each message.
  constexpr std::size_t kStepsPerPair = 50;
  constexpr std::size_t kMostMessages = 4000;
  const std::size_t count = std::min(turns.size(), kMostMessages);
  Result<Text> text = jinja::render(source_, variables, kStepsPerPair * count * count);
  if (text.status().code() == StatusCode::kOutOfRange && turns.size() >= kMostMessages)
    return text.status()
        .within("the conversation is too long for the chat template")
        .with_cause(Cause::kPromptTooLong);
  KEEL_TRY(text.status().within("the chat template"));
  if (adds_generation_prompt && !turns.empty() && turns.back().role == "tool") {
    const std::string_view end =
        text->view().substr(text->size() - std::min(text->size(), 2 * traits.turn_end.size()));
    if (has_end(end, traits.turn_end)) text->append(traits.next_turn);
  }
  return text;
} catch (const jinja::Failure& failure) {
  return failure.status.within("the conversation");
}

Result<std::vector<Token>> ChatTemplate::tokenize(const Text& text, std::string_view markup,
                                                  std::int32_t context_length) const {
  const text::Tokenizer& tokenizer = *tokenizer_;
  const std::vector<bool> literal = literal_bytes(tokenizer, text, std::string(source_).append(markup));
  const auto kind = [&](std::size_t at) {
    return std::pair<bool, bool>(text.author(at) == Author::kTemplate, literal[at]);
  };
  std::vector<text::Segment> segments;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    while (end < text.size() && kind(end) == kind(begin)) ++end;
    segments.push_back({text.view().substr(begin, end - begin), kind(begin).first, kind(begin).second});
  }
  const auto length = static_cast<std::size_t>(std::max(context_length, 0));
  KEEL_ASSIGN(std::vector<Token> tokens,
              tokenizer.encode(segments, {.add_eos = false, .context_length = length}));
  if (tokenizer.adds_bos()) {
    const auto other = std::ranges::find_if(tokens, [&](Token token) { return token != tokenizer.bos(); });
    tokens.erase(tokens.begin() + 1, other);
  }
  return tokens;
}

}  // namespace keel::chat
