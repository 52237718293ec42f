// A KV cache in Q8_0.

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class CacheType : public ::testing::Test {
 protected:
  static ContextOptions coded(std::int32_t pass_tokens = 512) {
    return {.length = 300, .pass_tokens = pass_tokens, .key_type = DType::kQ8_0, .value_type = DType::kQ8_0};
  }

  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.head_size = 64, .context_length = 1 << 16});
  const std::vector<Token> tokens = some_tokens(270);
};

TEST_F(CacheType, EachHalfChangesTheLogitsALittle) {
  const Model model = open_on(path);
  const std::vector<float> plain = logits_of(model, tokens, {.length = 300});
  for (DType ContextOptions::*half : {&ContextOptions::key_type, &ContextOptions::value_type}) {
    ContextOptions options{.length = 300};
    options.*half = DType::kQ8_0;
    const double error = normalized_error(logits_of(model, tokens, options), plain);
    EXPECT_GT(error, 0);
    EXPECT_LT(error, 2e-4);
  }
}

TEST_F(CacheType, AgreesWithReference) {
  const std::span<const Token> few = std::span(tokens).first(40);
  const std::vector<float> expected = logits_of(open_on(path, "reference"), few, coded());
  std::vector<std::string> devices = cpu_variants();
  devices.emplace_back("hostile:seed=2,cpu");
  for (const std::string& device : devices) {
    const Model model = open_on(path, device, {.deterministic = true});  // The first device takes the layers.
    EXPECT_LT(normalized_error(logits_of(model, few, coded(17)), expected), 1e-5) << device;
  }
}

TEST_F(CacheType, GivesTheSameBitsForAnyBatchAndThreadCount) {
  const std::vector<float> expected = logits_of(open_on(path, "cpu:threads=1"), tokens, coded());
  for (const std::int32_t pass_tokens : {1, 7})
    EXPECT_TRUE(same_bits(logits_of(open_on(path, "cpu:threads=3"), tokens, coded(pass_tokens)), expected));
}

TEST_F(CacheType, FitsWhereF16DoesNot) {
  const Model model = open_on(path, "cpu:threads=1:memory=48M");
  ContextOptions options = coded(4);
  options.length = 1 << 16;  // 64 MiB in F16.
  EXPECT_TRUE(is_ok(Context::create(model, options).status()));
  options.key_type = options.value_type = DType::kF16;
  EXPECT_EQ(Context::create(model, options).status().code(), StatusCode::kOutOfMemory);
}

TEST_F(CacheType, OthersAreRefused) {
  EXPECT_EQ(Context::create(open_on(path), {.key_type = DType::kQ4_0}).status().code(),
            StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace keel::test
