#include "keel/engine/chat.h"

#include <algorithm>

#include "base/errors.h"
#include "chat/answer_grammar.h"
#include "chat/conversation.h"
#include "chat/markup.h"
#include "chat/probe.h"
#include "jinja/failure.h"
#include "runtime/model_state.h"

namespace keel {
namespace {

using chat::AnswerStart;
using jinja::Text;
using Messages = std::vector<ChatMessage>;

/// Like `guarded`, but also for the failures of Jinja's values, such as a text that is too long.
template <class Body>
auto guarded_chat(const Body& body) noexcept {
  return guarded([&]() -> decltype(body()) {
    try {
      return body();
    } catch (const jinja::Failure& failure) {
      return failure.status.within("the conversation");
    }
  });
}

/// Whether the last message is an assistant's that breaks off in its reasoning.
bool continues_reasoning(const ChatRequest& request) {
  if (!request.continues || request.messages.empty()) return false;
  const ChatMessage& last = request.messages.back();
  const bool is_open = last.content.starts_with("<think>") && !chat::contains(last.content, "</think>");
  return last.role == "assistant" && last.tool_calls.empty() &&
         (is_open || (last.content.empty() && !last.reasoning.empty()));
}

bool has_reasoning_off(const ChatRequest& request) {
  return (request.reasons == false || request.reasoning_effort == "none") && !continues_reasoning(request);
}

/// Writes the prompts of one request.
class Prompter {
 public:
  static Result<Prompter> create(const Model& model, const ChatRequest& request) {
    KEEL_ASSIGN(chat::ChatTemplate own,
                chat::ChatTemplate::choose(model, request.options, !request.tools.empty()));
    const std::string& effort = request.reasoning_effort;
    const bool is_switched = request.reasons || effort == "none" || continues_reasoning(request);
    if (is_switched || !effort.empty()) own.set("enable_thinking", !has_reasoning_off(request));
    if (is_switched) own.set("thinking", !has_reasoning_off(request));
    // A template may refuse a level that it lacks, and then keeps its default.
    if (!effort.empty() && effort != "none") {
      chat::ChatTemplate with_level = own;
      with_level.set("reasoning_effort", effort);
      const chat::Turn question{"user", Text("Hello")};
      const auto renders = [&](const chat::ChatTemplate& t) {
        return t.render({&question, 1}, {}, "", true).ok();
      };
      if (renders(with_level) || !renders(own)) own = std::move(with_level);
    }
    KEEL_ASSIGN(auto format, chat::format_of(own));
    return Prompter(request, std::move(own), std::move(format));
  }

  const chat::AnswerFormat& format() const { return format_->answer; }
  const text::Tokenizer& tokenizer() const { return template_.tokenizer(); }

  Result<Text> render(std::span<const ChatMessage> messages, bool adds_generation_prompt) const {
    const std::vector<chat::Turn> turns = chat::adapt(messages, request_.tools, *format_);
    const auto tools = format_->traits.describes_tools ? std::span(request_.tools) : std::span<const Tool>();
    const auto attempt = [&](bool fills_gaps) -> Result<Text> {
      KEEL_ASSIGN(const std::string json, chat::tools_as_json(tools, fills_gaps));
      return template_.render(turns, format_->traits, json, adds_generation_prompt);
    };
    Result<Text> text = attempt(false);
    if (text.ok() || tools.empty() || text.status().code() == StatusCode::kOutOfMemory) return text;
    Result<Text> filled = attempt(true);
    return filled.ok() ? std::move(filled) : std::move(text);
  }

  Result<Text> render_as_is(std::span<const ChatMessage> messages) const {
    return template_.render(chat::as_they_are(messages, *format_), {}, "",
                            request_.options.add_generation_prompt);
  }

  /// The prompt for the request's answer. It sets `start`.
  Result<Text> prompt(AnswerStart& start) const {
    const std::span<const ChatMessage> messages = request_.messages;
    const bool continues = request_.continues && !messages.empty() && messages.back().role == "assistant" &&
                           messages.back().tool_calls.empty();
    if (continues && !messages.back().content.empty()) return continue_content(start);
    KEEL_ASSIGN(Text text, render(messages.first(messages.size() - (continues ? 1 : 0)),
                                  continues || request_.options.add_generation_prompt));
    if (opens_reasoning(text)) start.part = AnswerStart::Part::kReasoning;
    if (!continues || messages.back().reasoning.empty() || format().reasoning_start.empty()) return text;
    if (std::exchange(start.part, AnswerStart::Part::kReasoning) == AnswerStart::Part::kNone)
      text.append(format().reasoning_start);
    text.append(messages.back().reasoning, jinja::Author::kModel);
    return text;
  }

  Result<std::vector<Token>> tokenize(const Text& text) const {
    const chat::CallFormat& calls = format().calls;
    const std::string markup = request_.tools.empty()
                                   ? ""
                                   : calls.openers.front() + calls.closer + "<tool_response></tool_response>";
    return template_.tokenize(text, markup, request_.options.context_length);
  }

 private:
  Prompter(const ChatRequest& request, chat::ChatTemplate own, std::shared_ptr<const chat::ChatFormat> format)
      : request_(request), template_(std::move(own)), format_(std::move(format)) {}

  bool opens_reasoning(const Text& text) const {
    constexpr std::size_t kLongestMarker = 256;
    const std::string_view end = text.view().substr(text.size() - std::min(text.size(), kLongestMarker));
    const std::size_t marker_at = text.size() - chat::common_end(end, format().reasoning_start).size();
    return chat::has_end(end, format().reasoning_start) && text.author(marker_at) == jinja::Author::kTemplate;
  }

  /// The prompt ends with the last message's content.
  Result<Text> continue_content(AnswerStart& start) const {
    constexpr std::string_view kEnd = "Kq0end";
    const std::string& content = request_.messages.back().content;
    const bool is_reasoning =
        chat::without_start(content, format().reasoning_start).size() < content.size() &&
        !chat::contains(content, chat::atoms_of(format().reasoning_end).front());
    start = {is_reasoning ? AnswerStart::Part::kReasoning : AnswerStart::Part::kContent, content};
    Messages messages = request_.messages;
    messages.back().content = kEnd;
    KEEL_ASSIGN(const Text whole, render(messages, false));
    messages.pop_back();
    KEEL_ASSIGN(Text text, render(messages, true));
    // The prompt of a new turn is the one that the model wrote such content after, unless markup must come
    // between.
    const std::size_t end = whole.view().rfind(kEnd);
    const std::size_t same = std::ranges::mismatch(whole.view(), text.view()).in1 - whole.view().begin();
    const bool ends_alike = same <= end && chat::is_blank(whole.view().substr(same, end - same)) &&
                            chat::is_blank(text.view().substr(same));
    if (is_reasoning && opens_reasoning(text)) {
      text.append(chat::without_start(content, format().reasoning_start), jinja::Author::kModel);
      return text;
    }
    if (end != std::string_view::npos && !ends_alike && !is_reasoning) text = whole.part(0, end);
    text.append(content, jinja::Author::kModel);
    return text;
  }

  const ChatRequest& request_;
  chat::ChatTemplate template_;
  std::shared_ptr<const chat::ChatFormat> format_;
};

bool needs_checkpoints(const Model& model) {
  return std::ranges::any_of(
      engine::ModelState::of(model).model.spec().layers,
      [](const models::LayerSpec& layer) { return layer.is_recurrent() || layer.has_window(); });
}

/// Templates rewrite earlier turns in ways of their own, so the places where conversations part are found by
/// rendering those that may follow: a new chat with the same system text, an edited last message, and the
/// next turn.
Result<std::vector<std::int32_t>> fork_points(const Prompter& prompter, const Messages& messages,
                                              std::span<const Token> prompt) {
  const ChatMessage question{"user", "~"};  // Few messages start like this.
  const auto is_instruction = [](const ChatMessage& each) {
    return each.role == "system" || each.role == "developer";
  };
  Messages new_chat(messages.begin(), std::ranges::find_if_not(messages, is_instruction));
  new_chat.push_back(question);
  Messages edited = messages;
  edited.back().content = question.content;
  Messages next_turn = messages;
  next_turn.insert(next_turn.end(), {{"assistant", question.content}, question});

  std::vector<std::int32_t> points;
  for (const Messages* other : {&new_chat, &edited, &next_turn}) {
    const Result<Text> text = prompter.render(*other, true);
    const Result<std::vector<Token>> tokens = text.ok() ? prompter.tokenize(*text) : text.status();
    if (tokens.status().code() == StatusCode::kOutOfMemory) return tokens.status();
    if (!tokens.ok()) continue;  // The template does not allow that conversation.
    // The last token that the two have in common may merge with other text that follows it.
    const auto common = std::ranges::mismatch(prompt, *tokens).in1 - prompt.begin();
    if (common > 1) points.push_back(static_cast<std::int32_t>(common - 1));
  }
  return points;
}

}  // namespace

Result<GenerationRequest> prepare_chat(const Model& model, const ChatRequest& chat,
                                       GenerationRequest settings) noexcept {
  return guarded_chat([&]() -> Result<GenerationRequest> {
    if (settings.grammar)
      return Status(kInvalid, "a chat takes its schema or its grammar as text, in ChatRequest");
    if (std::ranges::any_of(chat.tools, [](const Tool& tool) { return tool.name.empty(); }))
      return Status(kInvalid, "a tool needs a name");
    KEEL_ASSIGN(const Prompter prompter, Prompter::create(model, chat));
    AnswerStart start;
    KEEL_ASSIGN(const Text text, prompter.prompt(start));
    KEEL_ASSIGN(settings.prompt, prompter.tokenize(text));
    KEEL_ASSIGN(settings.grammar, chat::answer_grammar(prompter.format(), chat, start, prompter.tokenizer()));
    if (!chat.messages.empty() && needs_checkpoints(model)) {
      KEEL_ASSIGN(settings.fork_points, fork_points(prompter, chat.messages, settings.prompt));
    }
    // Not every template can turn reasoning off.
    if (has_reasoning_off(chat)) settings.reasoning_budget = 0;
    return std::move(settings);
  });
}

Result<std::string> render_prompt(const Model& model, const ChatRequest& chat) noexcept {
  return guarded_chat([&]() -> Result<std::string> {
    KEEL_ASSIGN(const Prompter prompter, Prompter::create(model, chat));
    AnswerStart start;
    KEEL_ASSIGN(const Text text, prompter.prompt(start));
    return std::string(text.view());
  });
}

Result<std::string> render_chat(const Model& model, std::span<const ChatMessage> messages,
                                const ChatOptions& options) noexcept {
  return guarded_chat([&]() -> Result<std::string> {
    const ChatRequest request{.options = options};
    KEEL_ASSIGN(const Prompter prompter, Prompter::create(model, request));
    KEEL_ASSIGN(const Text text, prompter.render_as_is(messages));
    return std::string(text.view());
  });
}

Result<std::vector<Token>> tokenize_chat(const Model& model, std::span<const ChatMessage> messages,
                                         const ChatOptions& options) noexcept {
  return guarded_chat([&]() -> Result<std::vector<Token>> {
    const ChatRequest request{.options = options};
    KEEL_ASSIGN(const Prompter prompter, Prompter::create(model, request));
    KEEL_ASSIGN(const Text text, prompter.render_as_is(messages));
    return prompter.tokenize(text);
  });
}

Status ChatAnswer::add(const Generated& output) noexcept {
  return guarded([&] {
    message.content += output.text;
    message.reasoning += output.reasoning;
    for (const CallDelta& delta : output.calls) {
      open_call.id += delta.id;
      open_call.name += delta.name;
      open_call.arguments += delta.arguments;
      if (delta.is_complete) message.tool_calls.push_back(std::exchange(open_call, {}));
    }
    return output.failure;
  });
}

}  // namespace keel
