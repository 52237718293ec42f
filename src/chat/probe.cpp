#include "chat/probe.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "base/strings.h"
#include "chat/markup.h"

namespace keel::chat {
namespace {

constexpr std::string_view kSystem = "Kq0system";
constexpr std::string_view kLater = "Kq0later";

Turn saying(std::string_view role, std::string_view text) { return {std::string(role), jinja::Text(text)}; }

Turn result_of(std::size_t call) {
  return {"tool",
          jinja::Text(Prober::kResult),
          {},
          std::string(Prober::kIds[call]),
          std::string(Prober::kNames[call])};
}

bool has_in_order(std::string_view text, std::initializer_list<std::string_view> words) {
  std::size_t at = 0;
  return std::ranges::all_of(
      words, [&](std::string_view word) { return (at = text.find(word, at)) != std::string_view::npos; });
}

void probe_roles(Prober& prober) {
  const Turn question = saying("user", Prober::kQuestion);
  const Turn answer = saying("assistant", Prober::kContent);
  const Turn system = saying("system", kSystem);
  const Turn later = saying("system", kLater);
  const auto shows = [&](const std::vector<Turn>& turns, std::initializer_list<std::string_view> words) {
    return has_in_order(prober.render(turns, false), words);
  };
  TemplateTraits& traits = prober.traits;
  if (!shows({question, answer, question}, {Prober::kContent})) {
    traits.needs_reasoning = true;
    traits.needs_reasoning = shows({question, answer, question}, {Prober::kContent});
  }
  traits.takes_system = shows({system, question}, {kSystem});
  traits.takes_later_system = shows({system, question, answer, later, saying("user", Prober::kResult)},
                                    {Prober::kContent, kLater, Prober::kResult}) &&
                              shows({system, later, question}, {kSystem, kLater, Prober::kQuestion}) &&
                              shows({system, question, later}, {Prober::kQuestion, kLater});
  traits.takes_repeated_roles = shows({question, saying("user", kLater)}, {Prober::kQuestion, kLater});
}

/// Finds the form in which the template wants calls, if it writes them.
void probe_call_input(Prober& prober) {
  TemplateTraits& traits = prober.traits;
  const auto writes = [&] {
    const std::string text = prober.after_question(prober.calling(1));
    return contains(text, Prober::kNames[0]) && contains(text, Prober::kValues[0]) &&
           !contains(text, fmt::format("{{'{}'", Prober::kKeys[0]));
  };
  for (const auto ids : {TemplateTraits::Ids::kAny, TemplateTraits::Ids::kNameAndIndex}) {
    for (const bool as_text : {false, true}) {
      traits.ids = ids;
      traits.wants_arguments_as_text = as_text;
      if (!writes()) continue;
      Turn other = prober.calling(1);
      other.calls.front().id = "call_of_any_length";
      const std::string text = prober.after_question(other);
      if (!contains(text, Prober::kValues[0])) traits.ids = TemplateTraits::Ids::kNineCharacters;
      // Some of Kimi's templates make up the id of a call, but show the given id with its result.
      if (contains(text, fmt::format("functions.{}:0", Prober::kNames[0])))
        traits.ids = TemplateTraits::Ids::kNameAndIndex;
      return;
    }
  }
  traits.ids = TemplateTraits::Ids::kAny;
  traits.wants_arguments_as_text = traits.writes_calls = false;
}

void probe_results(Prober& prober) {
  TemplateTraits& traits = prober.traits;
  const Turn question = saying("user", Prober::kQuestion);
  const Turn answer = traits.writes_calls ? prober.calling(1) : saying("assistant", Prober::kContent);
  traits.writes_results = contains(prober.render({question, answer, result_of(0)}, true), Prober::kResult);
  traits.takes_user_after_tool =
      contains(prober.render({question, answer, result_of(0), saying("user", kLater)}, true), kLater);
  Turn both = answer;
  both.content = jinja::Text(Prober::kContent);
  both.reasoning = Prober::kReasoning;
  traits.takes_reasoning_beside_text = !prober.after_question(both).empty();
}

/// Some templates write reasoning only in a message with calls, and each has its own name for it.
std::string probe_reasoning(Prober& prober, Turn answer) {
  answer.reasoning = Prober::kReasoning;
  const std::string before = prober.traits.reasoning_key;
  for (const char* key : {"reasoning_content", "reasoning", "thinking", ""}) {
    prober.traits.reasoning_key = key;
    // A template that expects a string would print the parts as a list.
    if (std::string text = prober.after_question(answer); contains(text, Prober::kReasoning) &&
                                                          !contains(text, "'thinking'") &&
                                                          !contains(text, "\"thinking\""))
      return text;
  }
  prober.traits.reasoning_key = before;
  return {};
}

/// The last tag of the text, or its last three atoms if they are like <|open|>think<|sep|>.
std::string_view last_marker(std::string_view text, std::string_view after) {
  const std::vector<std::string_view> atoms = atoms_of(text);
  const std::vector<std::string_view> next = atoms_of(after);
  const bool is_triple =
      atoms.size() >= 3 && next.size() >= 3 && !is_tag(next[1]) && next[1] == atoms[atoms.size() - 2];
  if (atoms.empty() || !is_tag(atoms.back())) return {};
  return {atoms[atoms.size() - (is_triple ? 3 : 1)].begin(), text.end()};
}

AnswerFormat probe_answer(const ChatTemplate& chat_template, Prober& prober, std::string_view prompt) {
  const Turn answer = saying("assistant", Prober::kContent);
  const std::string plain = prober.after_question(answer);
  const std::string with_content = probe_reasoning(prober, answer);
  const std::string with_call = prober.traits.writes_calls ? probe_reasoning(prober, prober.calling(1)) : "";
  const std::string_view generation = text_between(prompt, Prober::kQuestion, "").value_or("");
  const std::string_view before_content = text_between(plain, "", Prober::kContent).value_or(generation);
  const std::string_view turn_end = text_between(plain, Prober::kContent, "").value_or("");
  if (has_end(generation, "<|start|>assistant") &&
      (contains(plain, "<|channel|>") || !contains(plain, Prober::kContent)))
    return known::harmony();

  if (starts_with_tag(turn_end) && without_start(generation, turn_end).size() < generation.size()) {
    prober.traits.turn_end = turn_end;
    prober.traits.next_turn = generation.substr(std::min(
        generation.size(), generation.find_first_not_of('\n', common_start(generation, turn_end).size())));
  }
  AnswerFormat format;
  const std::string_view header = common_start(before_content, generation);
  const std::string_view reasoned = with_content.empty() ? with_call : with_content;
  const std::string_view before = text_between(reasoned, "", Prober::kReasoning).value_or("");
  const std::string_view after =
      text_between(reasoned, Prober::kReasoning, with_content.empty() ? Prober::kNames[0] : Prober::kContent)
          .value_or("");
  const std::vector<std::string_view> closing = atoms_of(after);
  if (!closing.empty() && (with_content.empty() || (has_end(before_content, after) &&
                                                    !is_blank(without_end(before_content, after))))) {
    // Even an answer without reasoning has its end marker, or other markup follows that marker.
    const std::string_view own = without_start(before, header);
    format.reasoning_start = with_content.empty() && !is_blank(own) ? own : last_marker(before, after);
    const std::size_t count = atoms_of(format.reasoning_start).size() == 3 && closing.size() >= 3 ? 3 : 1;
    format.reasoning_end =
        count == closing.size() ? after : std::string_view(after.begin(), closing[count - 1].end());
  } else if (!closing.empty()) {
    const std::string_view own = without_start(before, common_start(header, before));
    format.reasoning_start = is_blank(own) ? last_marker(before, after) : own;
    format.reasoning_end = without_end(after, before_content.substr(header.size()));
  }
  if (is_blank(format.reasoning_start) || !starts_with_tag(format.reasoning_end)) {
    format = {};
    known::add_reasoning(chat_template, format);
  }

  // The model writes what follows the header, and any empty reasoning.
  const auto own_part = [&](std::string_view text) {
    text.remove_prefix(common_start(text, header).size());
    return std::string(without_start(without_start(text, format.reasoning_start), format.reasoning_end));
  };
  if (std::string start = own_part(before_content); !is_blank(start)) {
    format.content_starts = {std::move(start)};
    format.content_end = turn_end;
  } else if (contains(prober.render({saying("user", Prober::kQuestion)}, false),
                      "<response></response>")) {  // Granite 3 asks for these when it reasons.
    format.content_starts = {"<response>"};
    format.content_end = "</response>";
  }
  const auto opener_of = [&](std::string_view text) {
    const std::string own = own_part(text);
    return std::string(format.content_starts.empty() || format.reasoning_end.empty()
                           ? own
                           : without_start(own, format.content_starts.front() + format.reasoning_end));
  };
  std::optional<CallFormat> calls =
      prober.traits.writes_calls ? probe_calls(prober, opener_of, turn_end) : std::nullopt;
  // A template may put text and calls into two turns, but a model writes only one.
  if (calls && calls->openers.size() > 1 && format.content_starts.empty() &&
      !common_start(calls->openers.back(), turn_end).empty())
    calls->openers.pop_back();
  prober.traits.writes_calls = calls.has_value();
  format.calls = calls.value_or(CallFormat{.ending = std::string(starts_with_tag(turn_end) ? turn_end : "")});
  return format;
}

Result<ChatFormat> probe(const ChatTemplate& chat_template) {
  Prober prober(chat_template);
  TemplateTraits& traits = prober.traits;
  const Turn question = saying("user", Prober::kQuestion);
  const std::string without_tools = prober.render({question}, false);
  const std::string with_tools = prober.render({question}, true);
  const std::string& prompt = with_tools.empty() ? without_tools : with_tools;
  const bool is_readable = contains(prompt, Prober::kQuestion);
  if (contains(without_tools, Prober::kQuestion)) probe_roles(prober);
  probe_call_input(prober);
  AnswerFormat answer = probe_answer(chat_template, prober, prompt);

  // A template that refuses the probes gets its messages as they are.
  traits.describes_tools = !is_readable || contains(with_tools, Prober::kDescription);
  if (answer.calls.openers.empty()) {
    const auto asked =
        known::calls_asked_for_in(is_readable ? std::string_view(prompt) : chat_template.source());
    traits.asks_for_calls = traits.describes_tools = traits.describes_tools && asked;
    const std::string ending = answer.calls.ending;
    answer.calls = traits.describes_tools ? *asked : known::generic_calls();
    answer.calls.ending = ending;
  }
  if (is_readable) probe_results(prober);
  traits.writes_several_calls =
      !traits.writes_calls || contains(prober.after_question(prober.calling(2)), Prober::kNames[1]);
  KEEL_TRY(prober.status);
  return ChatFormat{traits, std::move(answer)};
}

}  // namespace

std::optional<std::string_view> text_between(std::string_view text, std::string_view start,
                                             std::string_view end) {
  const std::size_t first = text.find(start);
  if (first == std::string_view::npos) return std::nullopt;
  text.remove_prefix(first + start.size());
  const std::size_t last = end.empty() ? text.size() : text.find(end);
  return last == std::string_view::npos ? std::nullopt : std::optional(text.substr(0, last));
}

std::string Prober::render(const std::vector<Turn>& turns, bool has_tools, bool adds_generation_prompt) {
  std::vector<std::string> tools;
  for (const std::string_view name : kNames) {
    const auto property = [](std::string_view key) {
      return fmt::format(R"("{}": {{"type": "string", "description": "d"}})", key);
    };
    tools.push_back(
        fmt::format(R"({{"type": "function", "function": {{"name": "{}", "description": "{}", "parameters": )"
                    R"({{"type": "object", "properties": {{{}, {}}}, "required": []}}}}}})",
                    name, kDescription, property(kKeys[0]), property(kKeys[1])));
  }
  const Result<jinja::Text> text =
      template_.render(turns, traits, has_tools ? "[" + join(tools, ", ") + "]" : "", adds_generation_prompt);
  if (text.status().code() == StatusCode::kOutOfMemory) status = text.status();
  return text.ok() ? std::string(text->view()) : std::string();
}

std::string Prober::after_question(const Turn& answer) {
  const std::vector<Turn> turns = {saying("user", kQuestion), answer};
  std::string text = render(turns, true, false);
  if (text.empty()) text = render(turns, false, false);
  return std::string(text_between(text, kQuestion, "").value_or(""));
}

Turn Prober::calling(std::size_t count, std::string_view first, std::string_view second) const {
  const auto value = [](std::string_view given, std::string_view usual) {
    return given.empty() ? fmt::format("\"{}\"", usual) : std::string(given);
  };
  const std::string arguments = fmt::format(R"({{"{}": {}, "{}": {}}})", kKeys[0], value(first, kValues[0]),
                                            kKeys[1], value(second, kValues[1]));
  Turn turn{"assistant"};
  for (std::size_t i = 0; i < count; ++i) {
    const bool has_name = traits.ids == TemplateTraits::Ids::kNameAndIndex;
    turn.calls.push_back({has_name ? fmt::format("functions.{}:{}", kNames[i], i) : std::string(kIds[i]),
                          std::string(kNames[i]), arguments});
  }
  return turn;
}

Result<std::shared_ptr<const ChatFormat>> format_of(const ChatTemplate& chat_template) {
  constexpr std::size_t kMostRemembered = 8;
  struct Recent {
    std::mutex mutex;
    std::list<std::pair<std::string, std::shared_ptr<const ChatFormat>>> formats;
  };
  static NoDestructor<Recent> recent;
  AnswerFormat by_vocabulary;
  known::add_reasoning(chat_template, by_vocabulary);
  std::string key = by_vocabulary.reasoning_start + chat_template.identity();

  std::unique_lock lock(recent->mutex);
  auto& formats = recent->formats;
  const auto found = std::ranges::find_if(formats, [&](const auto& each) { return each.first == key; });
  if (found != formats.end()) {
    formats.splice(formats.begin(), formats, found);
    return found->second;
  }
  lock.unlock();
  KEEL_ASSIGN(ChatFormat format, probe(chat_template));
  lock.lock();
  if (formats.size() == kMostRemembered) formats.pop_back();
  return formats.emplace_front(std::move(key), std::make_shared<const ChatFormat>(std::move(format))).second;
}

}  // namespace keel::chat
