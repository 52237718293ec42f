#include "keel/engine/chat.h"

#include <algorithm>

#include "helpers.h"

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
