#include <gtest/gtest.h>

#include <algorithm>

#include "formats/json_file.h"
#include "keel/engine/context.h"
#include "keel/engine/fetch.h"
#include "recording.h"
#include "support/paths.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

constexpr double kMaxNmseOfBf16 = 2e-4;  // With activations rounded to BF16, as in the agreement tests.

std::string greedy_text(const Model& model, std::string_view prompt, std::int64_t count) {
  Context context = must(Context::create(model, {.length = 64}));
  Sampler sampler = must(Sampler::create({.temperature = 0}));
  std::vector<BatchItem> batch;
  for (const Token token : must(model.tokenize(prompt))) batch.push_back({.token = token});
  std::vector<Token> tokens;
  while (std::ssize(tokens) < count) {
    batch.back().wants_logits = true;
    must(context.decode(batch, [&](std::size_t, std::span<const float> logits) {
      tokens.push_back(must(sampler.sample(logits)));
      return Status();
    }));
    if (std::ranges::count(model.info().end_tokens, tokens.back()) > 0) break;
    batch = {{.token = tokens.back()}};
  }
  return must(model.detokenize(tokens));
}

/// The hub's model has BF16 weights, which these instruction sets multiply with BF16 activations.
bool rounds_to_bf16(const Model& model) {
  return std::ranges::any_of(model.info().devices.front().properties, [](const auto& property) {
    return property.second == "avx512-bf16" || property.second == "avx512-amx";
  });
}

TEST(HubModel, GivesTheTokensLogitsAndTextOfTransformers) {
  const Json expected =
      must(formats::read_json_file(source_path("tests/integration/recorded/hub_model.json")));
  const Result<std::string> path = fetch_model(expected["model"].string().value());
  for (const char* sign : {"no complete answer", "offline mode", "does not serve"}) {
    if (path.status().message().find(sign) != std::string_view::npos) GTEST_SKIP() << path.status().message();
  }
  const Model model = must(Model::open(must(path)));
  EXPECT_EQ(must(model.tokenize(expected["text"].string().value())), integers(expected["text_tokens"]));
  if (rounds_to_bf16(model)) {
    EXPECT_LE(logit_error(model, expected, 64), kMaxNmseOfBf16);
    const ModelOptions finer{.devices = {must(DeviceSpec::parse("cpu:isa=avx512-vnni"))}};
    EXPECT_LE(logit_error(must(Model::open(must(path), finer)), expected, 64), kMaxNmse);
  } else {
    EXPECT_LE(logit_error(model, expected, 64), kMaxNmse);
  }
  ASSERT_FALSE(expected["greedy"].members().empty());
  for (const auto& [prompt, text] : expected["greedy"].members()) {
    EXPECT_EQ(greedy_text(model, prompt, expected["greedy_tokens"].integer().value()), text.string().value());
  }
}

}  // namespace
}  // namespace keel::test
