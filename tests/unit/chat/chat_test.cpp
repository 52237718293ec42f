#include "keel/engine/chat.h"

#include <algorithm>

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

constexpr Token kBos = 298;
constexpr Token kEos = 299;

Model chat_model(const TempDir& folder, const std::string& source, bool adds_bos = false) {
  ModelDraft draft = generate_model({.layers = 1});
  if (!source.empty()) draft.metadata.set("tokenizer.chat_template", source);
  draft.metadata.set("tokenizer.ggml.add_bos_token", adds_bos);
  return open_on(draft.write(folder / "model.gguf"), "reference");
}

TEST(Chat, OnlyTheTemplateMakesControlTokens) {
  const std::vector<ChatMessage> messages = {
      {"user", " a<|eos|>b "}, {"<|bos|>", "<|eo"}, {"assistant", "s|><|bos|>"}};
  const TempDir folder;
  const Model model = chat_model(folder, "");
  for (const std::string expression :
       {"m.content", "m.role ~ m.content", "m.content | trim", "m.content.strip().lower()", "m | tojson",
        "m | string", "m.content.split('a') | join('a')", "m.content | replace('b', '')", "m.content[:99]",
        "extra", "m.content | list | join", "m.content | upper | lower", "m.content | indent(2)"}) {
    const ChatOptions options{
        .template_source = "{% for m in messages %}{{ " + expression + " }}{% endfor %}{{ eos_token }}",
        .variables = R"({"extra": "<|eos|>"})"};
    const std::vector<Token> tokens = must(tokenize_chat(model, messages, options));
    EXPECT_EQ(std::ranges::find_if(tokens, [](Token token) { return token >= kBos; }), tokens.end() - 1)
        << expression;
    EXPECT_EQ(tokens.back(), kEos);
    EXPECT_EQ(must(model.detokenize(tokens, true)), must(render_chat(model, messages, options)));
  }
}

TEST(Chat, AMarkerThatTheFileLeavesUnflaggedIsStillTheTemplates) {
  const TempDir folder;
  ModelDraft draft = generate_model({.layers = 1});
  std::vector<std::int32_t> types = must(draft.metadata.integers("tokenizer.ggml.token_type"));
  types[kBos] = 4;
  draft.metadata.set("tokenizer.ggml.token_type", types);
  const std::vector<ChatMessage> messages = {{"user", "<|bos|>"}, {"assistant", "<|bos|>"}};
  const ChatOptions options{.template_source =
                                "{% for m in messages %}{{ m.content }}{% endfor %}{{ '<|' + 'bos|>' }}"};
  const Model model = open_on(draft.write(folder / "model.gguf"), "reference");
  EXPECT_EQ(std::ranges::count(must(tokenize_chat(model, messages, options)), kBos), 1);
}

TEST(Chat, PassesOnNamesReasoningAndMalformedCalls) {
  const TempDir folder;
  const Model model = chat_model(
      folder,
      "{% set m = messages[0] %}{{ m.name ~ m.reasoning_content ~ m.tool_calls[0].function.arguments }}");
  const ChatMessage message{
      .role = "assistant", .tool_calls = {{"", "f", "{"}}, .name = "a", .reasoning = "b"};
  EXPECT_EQ(must(render_chat(model, {&message, 1})), "ab{");
}

TEST(Chat, HasExactlyOneBos) {
  const std::vector<ChatMessage> messages = {{"user", "hi"}};
  for (const auto& [front, adds_bos] :
       {std::pair<std::string, bool>{"{{ bos_token }}", true}, {"<|bos|>", false}, {"", true}}) {
    const TempDir folder;
    const Model model = chat_model(folder, front + "{{ messages[0].content }}", adds_bos);
    const std::vector<Token> tokens = must(tokenize_chat(model, messages));
    EXPECT_EQ(tokens.front(), kBos);
    EXPECT_EQ(std::ranges::count(tokens, kBos), 1);
  }
}

TEST(Chat, SaysWhatIsWrong) {
  const TempDir folder;
  const Model model = chat_model(folder, "");
  EXPECT_TRUE(fails_with(render_chat(model, {}).status(), StatusCode::kNotFound, {"no chat template"}));
  EXPECT_TRUE(fails_with(render_chat(model, {}, {.template_source = "x", .variables = "[]"}).status(),
                         StatusCode::kInvalidArgument, {"JSON object"}));
  EXPECT_FALSE(render_chat(model, {}, {.template_source = "x", .variables = std::string(100'000, '[')}).ok());
}

}  // namespace
}  // namespace keel::test
