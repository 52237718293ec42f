#include "chat/answer_grammar.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "chat/call_rules.h"
#include "chat/markup.h"
#include "grammar/gbnf.h"

namespace keel::chat {
namespace {

using ToolRules = CallRules::ToolRules;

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
    if (has_headers()) rules_.content_start = format_.content_starts.front();
    if (!tools_.empty()) KEEL_TRY(add_calls());
    // Nothing has constrained such calls, so they cannot count for a strict tool.
    if (!tools_.empty() && !is_bound() && std::ranges::none_of(tools_, &Tool::is_strict))
      rules_.calls_in_reasoning = sequence({markup_.free_text(Label::kContent), marked_calls_});
    const bool is_in_content = start.part == AnswerStart::Part::kContent;
    if (is_in_content && has_form() && !request_.must_call) {
      std::string_view written = start.content;
      if (const std::string_view end = trim(format_.reasoning_end);
          !end.empty() && without_start(written, format_.reasoning_start).size() < written.size())
        written.remove_prefix(contains(written, end) ? written.find(end) + end.size() : 0);
      rules_.prefill = request_.gbnf.empty() ? without_start(written, "```json") : written;
      KEEL_ASSIGN(const RuleId value, formed_content(false));
      return std::move(rules_).finish(sequence(
          {request_.gbnf.empty() ? rules_.checked(gap_, Rules::kEmptyText) : Rules::kEmptyText, value}));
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
    KEEL_ASSIGN(content_types_, grammar::types_of_schema(schema));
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
    if (request_.must_call) {
      // A model that has its results and would answer now is to call a tool that takes the answer. Left to
      // itself, it would call the same tools for ever.
      if (first_use_ == Rules::kImpossible) return choice({calls, markup_.detour(calls)});
      return choice({calls, markup_.detour(first_use_), preamble(first_use_, grammar::kObject)});
    }
    KEEL_ASSIGN(const RuleId content, formed_content(true));
    const RuleId answer =
        has_headers() ? sequence({gap_, any_guard(format_.content_starts), content}) : content;
    return choice({calls, answer, has_headers() ? content : Rules::kImpossible, markup_.detour(answer),
                   request_.gbnf.empty() ? preamble(answer, content_types_) : Rules::kImpossible});
  }

  /// Many models say what they will do before they call, so only the end of such text shows that they meant
  /// to answer. They must then go on with `instead`. Text that starts like JSON of these types is no
  /// preamble.
  RuleId preamble(RuleId instead, unsigned types) {
    if (!tools_.empty() && !format_.aside_start.empty()) {
      return sequence({gap_, markup_.guard(format_.aside_start), markup_.free_text(Label::kAside),
                       choice({next_message(),
                               markup_.detour(sequence({markup_.guard(format_.reasoning_end), instead}))})});
    }
    if (tools_.empty() || !calls_.has_preambles || has_headers()) return Rules::kImpossible;
    std::string others = "<[{` \t\r\n";
    for (const auto& [type, starts] : {std::pair{grammar::kString, "\""},
                                       {grammar::kInteger, "-0123456789"},
                                       {grammar::kBoolean, "tf"},
                                       {grammar::kNull, "n"}})
      others += (types & type) != 0 ? starts : "";
    const RuleId first = rules_.labelled(
        Label::kAside, choice({rules_.none_of(others), sequence({rules_.text("`"), rules_.none_of("`")})}));
    const RuleId after = choice({sequence({markup_.line_break, marked_calls_}), markup_.detour(instead)});
    return sequence({gap_, first, markup_.free_text(Label::kAside), after});
  }

  /// Whether the model has called the tool since the user last spoke.
  bool was_called(const Tool& tool) const {
    for (auto each = request_.messages.rbegin(); each != request_.messages.rend() && each->role != "user";
         ++each) {
      if (std::ranges::count(each->tool_calls, tool.name, &ToolCall::name) > 0) return true;
    }
    return false;
  }

  Status add_calls() {
    CallRules one(markup_, calls_, budget_);
    KEEL_ASSIGN(const std::vector<ToolRules> tools, one.of_tools(tools_, request_.must_call, false));
    const RuleId after_cut = one.call(tools, true);
    const bool all_cut = std::ranges::all_of(calls_.openers, starts_with_tag);
    const RuleId before_cut = all_cut ? Rules::kImpossible : one.call(tools, false);
    const auto before_name = [&](std::string_view markup) {
      const bool has_gap = !markup.empty() && contains(">][ \n", markup.substr(markup.size() - 1));
      return has_gap && calls_.arguments != CallFormat::Arguments::kInObject ? gap_ : Rules::kEmptyText;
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
    std::vector<ToolRules> unused = tools;
    if (request_.must_call &&
        std::erase_if(unused, [&](const ToolRules& each) { return was_called(*each.tool); }) > 0 &&
        !unused.empty()) {
      const std::string& opener = calls_.openers.front();
      first_use_ = sequence({gap_, markup_.plain(opener), before_name(opener), one.call(unused, true), rest});
    }
    if (is_bound()) return {};
    // A whole answer that is a call in JSON counts as one, even without the format's markers.
    KEEL_ASSIGN(const std::vector<ToolRules> in_json, calls_.arguments == CallFormat::Arguments::kInObject
                                                          ? Result<std::vector<ToolRules>>(tools)
                                                          : one.of_tools(tools_, false, true));
    const RuleId bare = sequence({one.object(in_json, false, false), markup_.any_space});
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
  unsigned content_types_ = grammar::kAnyType;
  RuleId bare_call_ = Rules::kImpossible;
  RuleId first_use_ = Rules::kImpossible;  ///< Calls that start with a tool that has not been called yet.
};

}  // namespace

Result<Grammar> answer_grammar(const AnswerFormat& format, const ChatRequest& request,
                               const AnswerStart& start, const text::Tokenizer& tokenizer) {
  return AnswerRules(format, request, tokenizer).build(start);
}

}  // namespace keel::chat
