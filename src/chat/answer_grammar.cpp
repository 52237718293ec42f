#include "chat/answer_grammar.h"

#include <algorithm>

#include "base/errors.h"
#include "chat/argument_rules.h"
#include "chat/markup.h"
#include "grammar/gbnf.h"

namespace keel::chat {
namespace {

using grammar::Event;

constexpr std::size_t kMostSchemaValues = 1 << 18;

class AnswerRules {
 public:
  AnswerRules(const AnswerFormat& format, const ChatRequest& request, const text::Tokenizer& tokenizer)
      : format_(format),
        calls_(format.calls),
        request_(request),
        markup_(rules_, tokenizer),
        gap_(markup_.gap) {
    for (const Tool& tool : request.tools) {
      if (tool.is_allowed) tools_.push_back(&tool);
    }
  }

  Result<Grammar> build(const AnswerStart& start) {
    if (request_.must_call && tools_.empty())
      return Status(kInvalid, "a call is required, but there is no tool to call");
    if (!request_.json_schema.empty() && !request_.gbnf.empty())
      return Status(kInvalid, "an answer can follow a schema or a grammar, but not both");
    rules_.is_labelled = true;
    rules_.checks_content = has_form();
    rules_.spells_control_tokens = !tools_.empty();
    rules_.constrains = is_bound() || !tools_.empty();
    rules_.reasoning_end = format_.reasoning_end;
    if (!tools_.empty()) KEEL_TRY(add_calls());
    const bool is_in_content = start.part == AnswerStart::Part::kContent;
    if (is_in_content && has_form() && !request_.must_call) {
      rules_.prefill = start.content;
      KEEL_ASSIGN(const RuleId value, formed_content(false));
      return std::move(rules_).finish(sequence({rules_.checked(gap_, Rules::kEmptyText), value}));
    }
    KEEL_ASSIGN(const RuleId body, is_bound() ? bound_body() : Result<RuleId>(free_body()));

    const RuleId thought = is_blank(format_.reasoning_start) ? Rules::kImpossible : reasoning(body);
    const RuleId space = is_bound() ? gap_ : markup_.any_space;
    rules_.extend(turn_, sequence({space, markup_.guard(format_.reasoning_start), thought}));
    // Some models write only the end marker when they do not reason.
    if (!has_headers() && !is_blank(format_.reasoning_end))
      rules_.extend(turn_, sequence({space, markup_.guard(format_.reasoning_end), space, body}));
    rules_.extend(turn_, body);
    const RuleId in_content = is_bound() ? body : text_;
    return std::move(rules_).finish(is_in_content                            ? in_content
                                    : start.part == AnswerStart::Part::kNone ? turn_
                                                                             : thought);
  }

 private:
  bool has_form() const { return !request_.json_schema.empty() || !request_.gbnf.empty(); }
  /// Whether the answer cannot be free text.
  bool is_bound() const { return has_form() || request_.must_call; }
  bool has_headers() const { return !format_.content_starts.empty(); }
  RuleId sequence(std::vector<RuleId> parts) { return rules_.sequence(std::move(parts)); }
  RuleId choice(std::vector<RuleId> parts) { return rules_.choice(std::move(parts)); }

  RuleId any_guard(std::span<const std::string> markups) {
    const RuleId all = choice({});
    for (const std::string& markup : markups) rules_.extend(all, markup_.guard(markup));
    return all;
  }

  /// Ends a message of a format with headers, and goes on with another.
  RuleId next_message() {
    if (!has_headers() || is_blank(format_.reasoning_end)) return Rules::kImpossible;
    return sequence({markup_.guard(format_.reasoning_end), turn_});
  }

  /// After its start. A model that wants to stop there must first give an answer, if that is bound.
  RuleId reasoning(RuleId body) {
    const RuleId closed = sequence({markup_.guard(format_.reasoning_end),
                                    is_bound() ? gap_ : markup_.any_space, has_headers() ? turn_ : body});
    const RuleId unclosed = is_bound() ? markup_.detour(closed) : Rules::kEmptyText;
    const RuleId thought = sequence(
        {markup_.free_text(Label::kReasoning), choice({sequence({markup_.line_break, closed}), unclosed})});
    // A prompt may have opened reasoning that the model has no use for.
    return sequence({markup_.any_space, choice({marked_calls_, thought})});
  }

  RuleId free_body() {
    const RuleId end = has_headers() && !is_blank(format_.content_end)
                           ? markup_.start_of(format_.content_end, true)
                           : Rules::kImpossible;
    const RuleId after =
        choice({sequence({markup_.line_break, marked_calls_}), next_message(), end, Rules::kEmptyText});
    rules_.extend(text_, sequence({markup_.free_text(Label::kContent), after}));
    const RuleId with_header = sequence({any_guard(format_.content_starts), text_});
    return choice(
        {sequence({markup_.any_space, choice({marked_calls_, unmarked_calls_, bare_call_, with_header})}),
         text_});
  }

  Result<RuleId> formed_content(bool may_have_fence) {
    const RuleId any_text = markup_.free_text(Label::kContent);
    if (!request_.gbnf.empty()) {
      KEEL_ASSIGN(const RuleId root, grammar::add_gbnf(rules_, request_.gbnf));
      return rules_.checked(root, any_text);
    }
    KEEL_ASSIGN(const Json schema,
                Json::parse_message(request_.json_schema, "the schema", kMostSchemaValues));
    KEEL_ASSIGN(const RuleId exact, add_schema(markup_.json, schema, budget_));
    if (!may_have_fence) return rules_.checked(exact, any_text);
    KEEL_ASSIGN(const Json anything, Json::parse_message("{}", "", 2));
    KEEL_ASSIGN(const RuleId loose, add_schema(markup_.json, anything, budget_));
    const RuleId value = rules_.labelled(Label::kContent, rules_.checked(exact, loose));
    return sequence({gap_, rules_.optional(fence()), value});
  }

  /// What opens a block of JSON in Markdown.
  RuleId fence() { return sequence({rules_.text("```"), rules_.optional(rules_.text("json")), gap_}); }

  /// The model chooses freely how to start. If that start is not allowed, it must call or answer.
  Result<RuleId> bound_body() {
    const RuleId calls = sequence({gap_, choice({marked_calls_, unmarked_calls_})});
    if (request_.must_call) return choice({calls, markup_.detour(calls)});
    KEEL_ASSIGN(const RuleId content, formed_content(true));
    const RuleId answer =
        has_headers() ? sequence({gap_, any_guard(format_.content_starts), content}) : content;
    const RuleId body =
        choice({calls, answer, has_headers() ? content : Rules::kImpossible, markup_.detour(answer)});
    if (tools_.empty() || !calls_.has_preambles || has_headers() || !request_.gbnf.empty()) return body;
    // Many models say what they will do before they call, so only the end of such text shows that it was an
    // answer.
    const RuleId first = rules_.labelled(Label::kAside, rules_.none_of("{[\"`<-0123456789tfn \t\r\n"));
    const RuleId after = choice({sequence({markup_.line_break, marked_calls_}), markup_.detour(answer)});
    rules_.extend(body, sequence({gap_, first, markup_.free_text(Label::kAside), after}));
    return body;
  }

  struct ToolRules {
    const Tool* tool;
    RuleId name;   ///< The event.
    RuleId loose;  ///< Of the arguments, like `exact`.
    RuleId exact;  ///< It is `loose` unless the schema is enforced.
  };

  /// {"name": NAME, "arguments": ARGUMENTS}, in either order. If `cuts`, it is a call once it names a tool.
  RuleId call_object(std::span<const ToolRules> tools, bool follows_cut, bool cuts) {
    grammar::JsonSyntax& json = markup_.json;
    const auto key = [&](std::vector<std::string_view> names) {
      return sequence({json.string_among(std::move(names)), json.colon});
    };
    const RuleId name_key = key({calls_.name_key, "name"});
    const RuleId arguments_key = json.string_among({calls_.arguments_key, "arguments", "parameters"});
    const RuleId id = calls_.id_key.empty() ? Rules::kImpossible
                                            : sequence({key({calls_.id_key}), json.any_string({0, 64})});
    const RuleId type = sequence({key({"type"}), json.string_among({"function"})});
    const RuleId cut = cuts ? Rules::kCut : Rules::kEmptyText;

    const RuleId name_first = choice({});
    const RuleId arguments_first = choice({});
    std::map<RuleId, RuleId> names_after;
    for (const auto& [tool, event, loose, exact] : tools) {
      const RuleId name = sequence({json.string_among({tool->name}), event});
      const RuleId arguments = sequence({json.comma, arguments_key, cut, json.colon,
                                         follows_cut || cuts ? rules_.checked(exact, loose) : exact});
      const bool needs_none = follows_cut && exact == loose;
      rules_.extend(name_first,
                    sequence({name, choice({arguments, needs_none ? rules_.event(Event::Kind::kJson, "{}")
                                                                  : Rules::kImpossible})}));
      const auto [names, is_new] = names_after.try_emplace(exact, choice({}));
      if (is_new) rules_.extend(arguments_first, sequence({exact, json.comma, name_key, names->second}));
      rules_.extend(names->second, sequence({name, cut}));
    }
    return sequence(
        {rules_.text("{"), gap_, rules_.optional(sequence({choice({id, type}), json.comma})),
         choice({sequence({name_key, name_first}), sequence({arguments_key, json.colon, arguments_first})}),
         rules_.optional(sequence({json.comma, id})), gap_, rules_.text("}"),
         rules_.event(Event::Kind::kCallEnd)});
  }

  /// One call. Unless it follows a cut, it has one after the name.
  RuleId call(std::span<const ToolRules> tools, bool follows_cut) {
    if (calls_.arguments == CallFormat::Arguments::kInObject)
      return sequence({gap_, call_object(tools, follows_cut, !follows_cut)});
    const RuleId all = choice({});
    for (const auto& [tool, event, loose, exact] : tools) {
      const RuleId middle = choice({});
      for (const std::string& markup : calls_.after_name) {
        const RuleId before = starts_with_tag(markup) || markup.starts_with(' ') || markup.starts_with('\n')
                                  ? gap_
                                  : Rules::kEmptyText;
        const bool cuts = !follows_cut;
        rules_.extend(middle, sequence({is_blank(markup) ? Rules::kEmptyText : before,
                                        cuts ? markup_.cutting(markup, tool->name)
                                             : markup_.plain(markup, tool->name)}));
      }
      const bool is_json = calls_.arguments == CallFormat::Arguments::kJson;
      rules_.extend(all, sequence({rules_.text(tool->name), middle, event, gap_,
                                   is_json ? rules_.checked(exact, loose) : exact}));
    }
    return sequence({all, rules_.event(Event::Kind::kCallEnd)});
  }

  Result<std::vector<ToolRules>> tool_rules(ArgumentRules& arguments, bool in_json) {
    std::vector<ToolRules> all;
    for (const Tool* tool : tools_) {
      KEEL_ASSIGN(const RuleId loose, in_json ? arguments.any_json() : arguments.loose(*tool));
      Result<RuleId> exact = loose;
      if (tool->is_strict || request_.must_call)
        exact = in_json ? arguments.exact_json(*tool) : arguments.exact(*tool);
      const StatusCode code = exact.status().code();
      if (!exact.ok() &&
          (tool->is_strict || code == StatusCode::kOutOfMemory || code == StatusCode::kOutOfRange))
        return exact.status();
      all.push_back({tool, rules_.event(Event::Kind::kCall, tool->name), loose, exact.ok() ? *exact : loose});
    }
    return all;
  }

  Status add_calls() {
    ArgumentRules arguments(markup_, calls_, budget_);
    KEEL_ASSIGN(const std::vector<ToolRules> tools, tool_rules(arguments, false));
    const RuleId after_cut = call(tools, true);
    const bool all_cut = std::ranges::all_of(calls_.openers, starts_with_tag);
    const RuleId before_cut = all_cut ? Rules::kImpossible : call(tools, false);
    const auto gap_after = [&](std::string_view markup) {
      return markup.ends_with('>') || markup.ends_with(']') || markup.ends_with('[') ||
                     markup.ends_with(' ') || markup.ends_with('\n')
                 ? gap_
                 : Rules::kEmptyText;
    };
    const auto before_name = [&](std::string_view markup) {
      return calls_.arguments == CallFormat::Arguments::kInObject ? Rules::kEmptyText : gap_after(markup);
    };

    // Whatever else the model wants to write after its calls, it ends the answer.
    const RuleId over = sequence({gap_, rules_.optional(markup_.detour(Rules::kEmptyText))});
    const bool may_say_more =
        request_.may_call_several && !is_bound() && !is_blank(calls_.closer) && !has_headers();
    const RuleId closed = choice({});
    if (!is_blank(calls_.ending))
      rules_.extend(closed, sequence({gap_, markup_.start_of(calls_.ending, may_say_more, over)}));
    const RuleId rest = choice({});
    if (request_.may_call_several && calls_.between) {
      const RuleId between = is_blank(*calls_.between) ? Rules::kEmptyText : markup_.cutting(*calls_.between);
      rules_.extend(rest, sequence({gap_, between, before_name(*calls_.between), after_cut, rest}));
    }
    if (may_say_more) rules_.extend(closed, sequence({markup_.any_space, text_}));
    if (request_.may_call_several && has_headers() && !is_blank(format_.reasoning_end))
      rules_.extend(closed, sequence({markup_.plain(format_.reasoning_end), turn_}));
    rules_.extend(closed, over);
    rules_.extend(rest, is_blank(calls_.closer)
                            ? closed
                            : choice({sequence({gap_, markup_.start_of(calls_.closer, true, closed)}),
                                      Rules::kEmptyText}));

    for (const std::string& opener : calls_.openers) {
      const RuleId first = starts_with_tag(opener) ? after_cut : before_cut;
      rules_.extend(is_blank(opener) ? unmarked_calls_ : marked_calls_,
                    sequence({markup_.guard(opener, false), before_name(opener), first, rest}));
    }
    if (is_bound()) return {};
    // A whole answer that is a call in JSON counts as one, even without the format's markers.
    KEEL_ASSIGN(const std::vector<ToolRules> in_json, calls_.arguments == CallFormat::Arguments::kInObject
                                                          ? Result<std::vector<ToolRules>>(tools)
                                                          : tool_rules(arguments, true));
    const RuleId bare = sequence({call_object(in_json, false, false), markup_.any_space});
    bare_call_ = choice({bare, sequence({fence(), bare, rules_.text("```"), markup_.any_space})});
    return {};
  }

  const AnswerFormat& format_;
  const CallFormat& calls_;
  const ChatRequest& request_;
  std::vector<const Tool*> tools_;
  Rules rules_;
  MarkupRules markup_;
  grammar::Budget budget_;
  RuleId gap_;
  RuleId turn_ = choice({});            ///< All of an answer.
  RuleId text_ = choice({});            ///< Free content, and all that may follow it.
  RuleId marked_calls_ = choice({});    ///< From an opener to the end of the answer.
  RuleId unmarked_calls_ = choice({});  ///< The same for a blank opener.
  RuleId bare_call_ = Rules::kImpossible;
};

}  // namespace

Result<Grammar> answer_grammar(const AnswerFormat& format, const ChatRequest& request,
                               const AnswerStart& start, const text::Tokenizer& tokenizer) {
  return AnswerRules(format, request, tokenizer).build(start);
}

}  // namespace keel::chat
