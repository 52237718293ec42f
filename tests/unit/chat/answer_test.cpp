// How an answer is divided and constrained.

#include "reciter.h"

namespace keel::test {
namespace {

constexpr const char* kTemplate =
    "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n<function={{ c.function.name }}>\n"
    "{% for k, v in c.function.arguments.items() %}<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}"
    "</function>\n</tool_call>{% endfor %}<|eos|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% "
    "endif %}";
constexpr const char* kSchema = R"({"properties": {"n": {"const": 1}}, "required": ["n"]})";

std::string call_with(std::string_view arguments) {
  return "<tool_call>\n<function=f>\n" + std::string(arguments) + "</function>\n</tool_call>";
}

class Answers : public ::testing::Test {
 protected:
  std::vector<Token> joined(std::string_view tokens, std::string_view letters, std::string_view more) const {
    std::vector<Token> all = reciter.tokens_of(tokens);
    for (const std::vector<Token>& part : {Reciter::letters_of(letters), reciter.tokens_of(more)})
      all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  const Reciter reciter{{"<think>", "</think>", "<tool_call>", "</tool_call>", "</parameter>"}};
  ChatRequest chat{
      .messages = {{"user", "Hi"}},
      .options = {.template_source = kTemplate},
      .tools = {
          {"f", "",
           R"({"properties": {"a": {"type": "string"}, "b": {"type": ["integer", "null"]}}, "required": ["b"]})"}}};
};

TEST_F(Answers, AMarkerThatIsATokenCountsOnlyAsThatToken) {
  EXPECT_EQ(reciter.recite(chat, joined("<think>a", "</think>", "b</think>c")).message.reasoning,
            "a</think>b");
  EXPECT_EQ(reciter.recite(chat, joined("Write ", "<tool_call>", " here")).message.content,
            "Write <tool_call> here");
  const auto script = joined("<tool_call><function=f><parameter=a>x\n", "</parameter>",
                             "<think></parameter></function></tool_call>");
  EXPECT_EQ(reciter.recite(chat, script).message.tool_calls.at(0).arguments,
            R"({"a": "x\n</parameter><think>"})");
}

TEST_F(Answers, AnEndMarkerInsideALineIsPartOfTheValue) {
  for (const bool must_call : {false, true}) {
    chat.must_call = must_call;
    const std::string script =
        call_with("<parameter=a>\nUse </parameter> here\n</parameter>\n<parameter=b>1</parameter>");
    EXPECT_EQ(reciter.recite(chat, script).message.tool_calls.at(0).arguments,
              R"({"a": "Use </parameter> here", "b": 1})");
  }
}

TEST_F(Answers, TheSchemaGivesTheTypeOfAValue) {
  const auto arguments = [&](const std::string& key, const std::string& value) {
    return reciter.recite(chat, call_with("<parameter=" + key + ">\n" + value + "\n</parameter>\n"))
        .message.tool_calls.at(0)
        .arguments;
  };
  EXPECT_EQ(arguments("a", "12"), R"({"a": "12"})");
  EXPECT_EQ(arguments("a", "\n  x\n"), R"({"a": "\n  x\n"})");
  EXPECT_EQ(arguments("b", "12"), R"({"b": 12})");
  EXPECT_EQ(arguments("b", "None"), R"({"b": null})");
  EXPECT_EQ(arguments("b", "12 or so"), R"({"b": "12 or so"})");
  EXPECT_EQ(arguments("other", "{'k': True}"), R"({"other": {"k": true}})");
}

TEST_F(Answers, ArgumentsStreamAsTheyAreWritten) {
  const Reciter::Outcome outcome =
      reciter.recite(chat, call_with("<parameter=a>\n" + std::string(100, 'z') + "\n</parameter>\n"));
  EXPECT_GE(std::ranges::count_if(outcome.outputs, [](const Generated& each) { return !each.calls.empty(); }),
            100);
}

TEST_F(Answers, AStrictCallGetsWhatIsRequiredAndNothingElse) {
  chat.tools = {
      {"f", "", R"({"properties": {"a": {"type": "string"}, "b": {"const": 7}}, "required": ["b"]})", true}};
  chat.may_call_several = false;
  const std::vector<Token> script = reciter.tokens_of("<tool_call>\n<function=f>\n");
  EXPECT_EQ(reciter.recite(chat, script).message.tool_calls.at(0).arguments, R"({"b": 7})");
}

TEST_F(Answers, WithToolsAndASchemaTheModelChoosesFreely) {
  chat.json_schema = kSchema;
  const ChatMessage calling = reciter.recite(chat, "1. I look.\n" + call_with("")).message;
  EXPECT_EQ(std::tuple(calling.reasoning, calling.content, calling.tool_calls.size()),
            std::tuple("1. I look.", "", 1U));
  for (const char* script : {"It is one.", "<think>Hm.", "<think>Hm.</think>\n```json\n{\"n\": 1}\n```"}) {
    const ChatMessage answering = reciter.recite(chat, script).message;
    EXPECT_TRUE(answering.tool_calls.empty()) << script;
    EXPECT_EQ(must(Json::parse(answering.content, script)).text(), R"({"n":1})");
  }
}

TEST_F(Answers, AModelThatMustCallButWouldAnswerTakesAToolThatItHasNotUsed) {
  chat.tools = {{"f"}, {"report"}};
  chat.must_call = true;
  chat.may_call_several = false;
  chat.messages.insert(chat.messages.end(),
                       {{"assistant", "", {{"1", "f", "{}"}}}, {"tool", "Done", {}, "1"}});
  EXPECT_EQ(reciter.recite(chat, "It is done.").message.tool_calls.at(0).name, "report");
  EXPECT_EQ(reciter.recite(chat, "Once more.\n" + call_with("")).message.tool_calls.at(0).name, "f");
}

TEST_F(Answers, ACallCountsWithoutItsOuterTagAndInReasoningThatNeverEnds) {
  EXPECT_EQ(
      reciter.recite(chat, "I look.\n<function=f>\n</function>\n</tool_call>").message.tool_calls.size(), 1U);
  EXPECT_EQ(reciter.recite(chat, "<think>I look.\n" + call_with("")).message.tool_calls.size(), 1U);
  EXPECT_EQ(
      reciter.recite(chat, "<think>I could:\n" + call_with("") + "</think>No.").message.tool_calls.size(),
      0U);
}

TEST_F(Answers, ATurnThatTheTemplateClosesAfterAResultIsOpenedAgain) {
  chat.options.template_source =
      "{% for m in messages %}{% if m.role == 'tool' %}{{ m.content }}{% else %}<|{{ m.role }}|>{{ m.content "
      "}}{% endif %}<|eos|>\n{% endfor %}"
      "{% if add_generation_prompt and messages[-1].role != 'tool' %}<|assistant|>{% endif %}";
  chat.messages.insert(chat.messages.end(),
                       {{"assistant", "", {{"1", "f", "{}"}}}, {"tool", "Done", {}, "1"}});
  EXPECT_TRUE(must(render_prompt(reciter.model, chat)).ends_with("Done<|eos|>\n<|assistant|>"));
}

TEST_F(Answers, ATemplateMayCompareEveryPairOfManyMessages) {
  chat.options.template_source =
      "{% for m in messages %}{% for n in messages %}{% if m.role == n.content %}{% endif %}{% endfor %}{{ "
      "m.content }}{% endfor %}";
  chat.messages.resize(1200, {"user", "a"});
  EXPECT_TRUE(render_prompt(reciter.model, chat).ok());
}

TEST_F(Answers, ABudgetClosesTheReasoningAtTheBorderOfACharacter) {
  const Reciter::Outcome outcome =
      reciter.recite(chat, reciter.tokens_of("<think>aébc"), {.max_tokens = 50, .reasoning_budget = 2});
  EXPECT_EQ(outcome.message.reasoning, "aé");
  EXPECT_EQ(outcome.message.content, "bc");
}

TEST_F(Answers, ALastMessageOfTheAssistantsIsContinued) {
  chat.tools.clear();
  chat.messages.push_back({.role = "assistant", .reasoning = "So"});
  EXPECT_TRUE(must(render_prompt(reciter.model, chat)).ends_with("<|assistant|><think>\nSo"));
  EXPECT_EQ(reciter.recite(chat, "on.</think>Yes").message.content, "Yes");
  chat.messages.back().content = "{\"n\"";
  chat.json_schema = kSchema;
  EXPECT_TRUE(must(render_prompt(reciter.model, chat)).ends_with("So\n</think>\n{\"n\""));
  EXPECT_EQ(reciter.recite(chat, ": 1}").message.content, ": 1}");
}

TEST_F(Answers, ATemplateThatTakesLittleLosesNothingAndKeepsItsStart) {
  chat.options.template_source =
      "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ "
      "raise_exception('no') }}{% endif %}"
      "[{{ m.role }}]{{ m.content }}{% endfor %}";
  chat.messages = {{"system", "S1"},        {"developer", "S2"},
                   {"user", "U1"},          {"assistant", "A1", {{"1", "f", "{}"}, {"2", "f", "{"}}},
                   {"tool", "T1", {}, "1"}, {"tool", "T2", {}, "2"}};
  const std::string shorter = must(render_prompt(reciter.model, chat));
  chat.messages.insert(
      chat.messages.end(),
      {{"system", "S3"}, {"user", "U2"}, {"assistant", "A2"}, {"developer", "S4"}, {"user", "U3"}});
  const std::string longer = must(render_prompt(reciter.model, chat));
  EXPECT_TRUE(longer.starts_with(shorter));
  std::size_t at = 0;
  for (const char* part : {"S1", "\"required\"", "S2", "U1", "A1", "<tool_call>", "malformed", "T1", "T2",
                           "S3", "U2", "A2", "S4", "U3"})
    ASSERT_NE(at = longer.find(part, at), std::string::npos) << part << " in " << longer;
}

TEST(Masks, AreThoseOfTryingEachToken) {
  const Reciter reciter({}, {"ab", "abc\"", "éé", "\"}", "a\\n", "abcdef", "\",\"", " 1", "12"});
  const engine::TokenIndex index(reciter.model);
  const Grammar mixed = must(Grammar::from_json_schema(
      R"({"items": {"anyOf": [{"maxLength": 3}, {"minLength": 5, "maxLength": 6}, {"const": "abcdefgh"}, {"minLength": 2, "maxLength": 14}, {"type": "integer"}]}})"));
  std::mt19937 random(1);
  const Grammar long_strings =
      must(Grammar::from_json_schema(R"({"items": {"minLength": 3, "maxLength": 12}})"));
  for (int walk = 0; walk < 100; ++walk) {
    const Grammar& grammar = walk % 2 == 0 ? mixed : long_strings;
    const auto constraint = must(engine::Constraint::create(reciter.model, index, grammar));
    grammar::Matcher matcher(grammar::Rules::of(grammar));
    grammar::Matcher::State state = matcher.start();
    for (int step = 0; step < 40 && !constraint->is_over(); ++step) {
      const std::span<const std::uint8_t> allowed = must(constraint->allowed());
      std::vector<Token> choices;
      for (Token token = 0; token < std::ssize(allowed); ++token) {
        const std::string_view bytes = reciter.model.piece(token);
        if (bytes.empty()) continue;
        ASSERT_EQ(allowed[token] != 0, matcher.next(state, bytes) != grammar::Matcher::kDead) << bytes;
        if (allowed[token] != 0)
          choices.insert(choices.end(),
                         bytes.find('"') != std::string_view::npos || bytes.starts_with('a') ? 20 : 1, token);
      }
      const Token next = choices[random() % choices.size()];
      must(constraint->accept(next));
      state = matcher.next(state, reciter.model.piece(next));
    }
  }
}

}  // namespace
}  // namespace keel::test
