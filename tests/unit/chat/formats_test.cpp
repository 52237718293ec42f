// A call that a template has rendered must parse back to that call. The templates here are small ones in the
// style of each family. KEEL_TEMPLATES may name a folder of published ones to try too.

#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/errors.h"
#include "chat/probe.h"
#include "os/files.h"
#include "reciter.h"

namespace keel::test {
namespace {

/// In `call`, `f` is the function, `k` and `v` are each argument between `[[` and `]]`, and `V` is a value as
/// text.
std::string template_with(std::string_view opener, std::string_view call, std::string_view separator,
                          std::string_view closer) {
  std::string body = chat::replaced(
      call, "[[", "{% for k, v in f.arguments.items() %}{% set V = v if v is string else v | tojson %}");
  return fmt::format(
      "{{{{ tools | tojson }}}}{{% for m in messages %}}<|{{{{ m.role }}}}|>{{{{ m.content }}}}{{% if "
      "m.tool_calls %}}{}"
      "{{% for c in m.tool_calls %}}{{% set f = c.function %}}{}{{% if not loop.last %}}{}{{% endif %}}{{% "
      "endfor %}}{}{{% endif %}}"
      "<|eos|>{{% endfor %}}{{% if add_generation_prompt %}}<|assistant|>{{% endif %}}",
      opener, chat::replaced(body, "]]", "{% endfor %}"), separator, closer);
}

std::map<std::string, std::string> family_templates() {
  const std::string bare_keys =
      "{% macro show(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>{% elif v is mapping %}{{ '{' }}{% for k, x "
      "in v.items() %}{{ k }}:{{ show(x) }}"
      "{{ ',' if not loop.last }}{% endfor %}}{% elif v is sequence %}[{% for x in v %}{{ show(x) }}{{ ',' "
      "if not loop.last }}{% endfor %}]"
      "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}";
  const std::string nested =
      "{% macro show(k, v) %}]~[<{{ k }}>{% if v is string %}{{ v }}{% elif v is mapping %}{% for n, x in "
      "v.items() %}{{ show(n, x) }}{% endfor %}"
      "{% elif v is sequence %}{% for x in v %}{{ show('item', x) }}{% endfor %}{% else %}{{ v | tojson }}{% "
      "endif %}]~[</{{ k }}>{% endmacro %}";
  return {
      {"json_in_tags", template_with("", "<tool_call>\n{{ f | tojson }}\n</tool_call>", "", "")},
      {"llama", template_with("", R"({"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})",
                              "{{ raise_exception('one') }}", "")},
      {"mistral",
       template_with("", "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}", "",
                     "")},
      {"mistral_list",
       template_with("[TOOL_CALLS][", R"({{ (f | tojson)[:-1] }}, "id": "{{ c.id }}"})", ", ", "]")},
      {"deepseek",
       template_with("<calls>",
                     "<call>function<sep>{{ f.name }}\n```json\n{{ f.arguments | tojson }}\n```</call>", "",
                     "</calls>")},
      {"deepseek_typed",
       template_with(
           "<calls>",
           R"(<invoke name="{{ f.name }}">[[<parameter name="{{ k }}" string="{{ (v is string) | tojson }}">{{ V }}</parameter>]]</invoke>)",
           "", "</calls>")},
      {"kimi", template_with("<|section|>",
                             "<|call_begin|>{{ c.id }}<|arguments|>{{ f.arguments | tojson }}<|call_end|>",
                             "", "<|section_end|>")},
      {"qwen_xml", template_with("",
                                 "<tool_call>\n<function={{ f.name }}>\n[[<parameter={{ k }}>\n{{ v "
                                 "}}\n</parameter>\n]]</function>\n</tool_call>",
                                 "", "")},
      {"glm",
       template_with(
           "",
           "<tool_call>{{ f.name }}[[<arg_key>{{ k }}</arg_key><arg_value>{{ V }}</arg_value>]]</tool_call>",
           "", "")},
      {"minimax_nested",
       nested + template_with("]~[<tool_call>",
                              R"(]~[<invoke name="{{ f.name }}">[[{{ show(k, v) }}]]{{ ']' }}~[</invoke>)",
                              "", "]~[</tool_call>")},
      {"gemma4",
       bare_keys +
           template_with("", "<|tool_call>call:{{ f.name }}{{ show(f.arguments) }}<tool_call|>", "", "")},
      {"lfm",
       template_with(
           "<|tool_call_start|>[",
           "{{ f.name }}([[{{ k }}={{ v | tojson if v is string else v }}{{ ', ' if not loop.last }}]])",
           ", ", "]<|tool_call_end|>")},
      {"harmony",
       "{{ tools | tojson }}{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %}{% set f = "
       "m.tool_calls[0].function %}"
       " to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>{% "
       "else %}"
       "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}<|end|>{% endif %}{% "
       "endfor %}"
       "{% if add_generation_prompt %}<|start|>assistant{% endif %}"},
      {"granite",
       "{{ tools | tojson }} Answer with <|tool_call|> and a list.{% for m in messages %}<|{{ m.role }}|>{{ "
       "m.content }}<|eos|>{% endfor %}"
       "{% if add_generation_prompt %}<|assistant|>{% endif %}"},
      {"without_tools",
       "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|eos|>{% endfor %}{% if add_generation_prompt "
       "%}<|assistant|>{% endif %}"}};
}

constexpr std::string_view kArguments =
    R"({"count":-3,"flag":true,"id":"123","list":[{"n":1.5,"s":"7"},{"s":"x y"}],"text":"a \"b\" <i>é</i>\n  {c}\\d\n"})";
constexpr const char* kParameters =
    R"({"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"},
        "id": {"type": "string"}, "list": {"type": "array", "items": {"type": "object", "properties": {"s": {"type": "string"}, "n": {"type": "number"}}}}}})";

/// What a model must write after the prompt, to arrive at the template's rendering of these calls.
std::string answer_with(const Model& model, ChatRequest chat, const chat::AnswerFormat& format,
                        std::vector<ToolCall> calls) {
  const std::string prompt = must(render_prompt(model, chat));
  chat.messages.push_back({"assistant", "", std::move(calls)});
  chat.options.add_generation_prompt = false;
  const std::string whole = must(render_prompt(model, chat));
  const std::string_view start = std::string_view(prompt).substr(prompt.rfind("Question"));
  std::string_view text = std::string_view(whole).substr(whole.rfind("Question"));
  text.remove_prefix(chat::common_start(text, start).size());
  if (chat::has_end(start, format.reasoning_end)) text = chat::without_start(text, format.reasoning_end);
  if (!format.content_starts.empty() && !format.reasoning_end.empty())
    text = chat::without_start(text, format.content_starts[0] + format.reasoning_end);
  return std::string(text.substr(0, text.find("<|eos|>")));
}

/// Returns whether the template takes tools.
bool check_round_trip(const std::string& source) {
  static const Reciter bytes;
  ChatRequest chat{.messages = {{"user", "Question"}},
                   .options = {.template_source = source},
                   .tools = {{"write", "Writes.", kParameters}, {"write_all"}}};
  if (!render_prompt(bytes.model, chat).ok()) return false;
  const auto format =
      must(chat::format_of(must(chat::ChatTemplate::choose(bytes.model, chat.options, true))));
  std::vector<ToolCall> calls = {{"callid001", "write", std::string(kArguments)}};
  if (format->answer.calls.between) calls.push_back({"callid002", "write_all", "{}"});
  const std::string text = answer_with(bytes.model, chat, format->answer, calls);
  const auto expect_calls = [&](const Reciter& reciter, const std::vector<Token>& script) {
    SCOPED_TRACE(fmt::format("{} tokens, must_call {}", script.size(), chat.must_call));
    const ChatMessage message = reciter.recite(chat, script).message;
    EXPECT_EQ(message.content, "") << text;
    ASSERT_EQ(message.tool_calls.size(), calls.size()) << text;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      EXPECT_EQ(message.tool_calls[i].name, calls[i].name);
      EXPECT_EQ(must(Json::parse(message.tool_calls[i].arguments, "the arguments")).text(),
                calls[i].arguments)
          << text;
    }
  };

  // The stream is cut after every byte, then with each tag as a token, and then into pieces that span the
  // markers.
  std::set<std::string> tags;
  for (const std::string_view atom : chat::atoms_of(text)) {
    if (chat::is_tag(atom)) tags.emplace(atom);
  }
  std::set<std::string> pieces;
  std::mt19937 random(1);
  for (std::size_t at = 0; at < text.size(); at += 1 + random() % 3) {
    const std::string piece = text.substr(at, 2 + random() % 30);
    if (text::valid_utf8_prefix(piece) == piece.size() && !tags.contains(piece)) pieces.insert(piece);
  }
  const Reciter marked({tags.begin(), tags.end()});
  const Reciter cut({}, {pieces.begin(), pieces.end()});
  for (const bool must_call : {false, true}) {
    chat.must_call = must_call;
    for (const Reciter* reciter : {&bytes, &marked, &cut})
      expect_calls(*reciter, reciter == &bytes ? Reciter::letters_of(text) : reciter->tokens_of(text));
  }
  return true;
}

TEST(Formats, EachFamilysCallsParseBack) {
  for (const auto& [name, source] : family_templates()) {
    SCOPED_TRACE(name);
    EXPECT_TRUE(check_round_trip(source));
  }
  const char* folder = std::getenv("KEEL_TEMPLATES");
  for (const auto& file : folder != nullptr ? std::filesystem::directory_iterator(folder)
                                            : std::filesystem::directory_iterator()) {
    if (file.path().extension() != ".jinja") continue;
    SCOPED_TRACE(file.path().string());
    fmt::print("{} {}\n",
               check_round_trip(must(read_file(file.path(), 1 << 20))) ? "takes tools:" : "refuses:",
               file.path().stem().string());
  }
}

TEST(Formats, AResultHasTheIdThatKimisTemplateMakesUpForItsCall) {
  const Reciter reciter;
  const ChatRequest chat{
      .messages = {{"user", "Hi"},
                   {"assistant", "", {{"call_1", "f", "{}"}}},
                   {"tool", "Done", {}, "call_1"}},
      .options =
          {.template_source =
               template_with(
                   "",
                   "<|call|>functions.{{ f.name }}:{{ loop.index0 }}<|arguments|>{{ f.arguments | tojson }}",
                   "", "") +
               "{% if messages[-1].role == 'tool' %}Return of {{ messages[-1].tool_call_id }}{% endif %}"},
      .tools = {{"f"}}};
  const std::string prompt = must(render_prompt(reciter.model, chat));
  EXPECT_TRUE(prompt.ends_with("Return of functions.f:0")) << prompt;
}

TEST(Formats, HarmonyIsReadInEverySpelling) {
  const Reciter reciter(
      {"<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|call|>", "<|return|>"});
  const ChatRequest chat{.messages = {{"user", "Hi"}},
                         .options = {.template_source = family_templates()["harmony"]},
                         .tools = {{"f"}}};
  const ChatMessage message =
      reciter
          .recite(
              chat,
              "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>I "
              "will.<|end|>"
              "<|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"a\":1}")
          .message;
  EXPECT_EQ(std::tuple(message.reasoning, message.content, message.tool_calls.at(0).arguments),
            std::tuple("Hm.", "I will.", "{\"a\":1}"));
}

}  // namespace
}  // namespace keel::test
