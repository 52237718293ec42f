// Models and files that once gave a wrong answer, or a false alarm, without a word.

#include <fcntl.h>
#include <sys/stat.h>

#include <cmath>
#include <fstream>
#include <thread>

#include "keel/base/cause.h"
#include "support/engine_helpers.h"
#include "tensor/codecs.h"

namespace keel::test {
namespace {

/// Multiplies every `step`th column of a tensor, from the first.
void scale_columns(ModelDraft::Tensor& tensor, float factor, std::int64_t step) {
  std::vector<float> values(static_cast<std::size_t>(tensor.type.shape.element_count()));
  dequantize(tensor.type.dtype, tensor.bytes.data(), values);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % tensor.type.shape.row_size() % step == 0) values[static_cast<std::size_t>(i)] *= factor;
  }
  quantize(tensor.type.dtype, values, tensor.bytes.data());
}

TEST(UnbalancedColumns, CostNoAccuracyOnAnyInstructionSet) {
  const TempDir folder;
  const std::vector<Token> tokens = some_tokens(24);
  for (const DType type : {DType::kF16, DType::kBF16}) {
    // With a step of 1024, only the first run of a row is uneven.
    const std::pair<float, int> cases[] = {{16, 32},          {128, 32},  {1024, 32},
                                           {1.0F / 1024, 32}, {20, 1024}, {1024, 1024}};
    for (const auto& [factor, step] : cases) {
      ModelDraft draft = generate_model({.type = type});
      for (ModelDraft::Tensor& tensor : draft.tensors) {
        for (const char* norm : {".attn_norm.", ".ffn_norm."}) {
          if (tensor.name.find(norm) != std::string::npos) scale_columns(tensor, factor, step);
        }
        for (const char* matrix : {".attn_q.", ".attn_k.", ".attn_v.", ".ffn_gate.", ".ffn_up."}) {
          if (tensor.name.find(matrix) != std::string::npos) scale_columns(tensor, 1 / factor, step);
        }
      }
      const std::string path = draft.write(folder / "m.gguf");
      const std::vector<float> expected = logits_of(open_on(path, "reference"), tokens);
      for (const std::string& device : cpu_variants()) {
        const bool rounds_to_bf16 =
            type == DType::kBF16 && (device.ends_with("bf16") || device.ends_with("amx"));
        EXPECT_LT(normalized_error(logits_of(open_on(path, device), tokens), expected),
                  rounds_to_bf16 ? 2e-4 : 2e-6)
            << device << ", " << to_string(TensorType{type, {1}}) << ", " << factor << ", " << step;
      }
    }
  }
}

class ChangedFile : public ::testing::Test {
 protected:
  void set_time(std::time_t seconds) const {
    const timespec times[] = {{seconds, 0}, {seconds, 0}};
    ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), times, 0), 0);
  }
  void flip_a_bit() const {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(-100, std::ios::end).get();
    file.seekp(-100, std::ios::end).put(static_cast<char>(byte ^ 1));
  }

  const TempDir folder;
  const std::string path = write_model(folder / "m.gguf");
};

TEST_F(ChangedFile, OnlyOtherBytesAreAFault) {
  set_time(1000);
  Context context = must(Context::create(open_on(path)));
  const std::vector<BatchItem> batch = batch_of(some_tokens(2));
  set_time(2000);
  EXPECT_TRUE(is_ok(context.decode(batch)));

  flip_a_bit();
  EXPECT_TRUE(fails_with(context.decode(batch), StatusCode::kBadData, {"m.gguf", "rewritten"}));
  EXPECT_TRUE(fails_with(context.decode({}), StatusCode::kBadData, {"rewritten"}));
  flip_a_bit();
  set_time(3000);
  EXPECT_TRUE(is_ok(context.decode(batch)));

  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // The time of change moves in ticks.
  flip_a_bit();
  set_time(3000);
  EXPECT_TRUE(fails_with(context.decode({}), StatusCode::kBadData, {"rewritten"}));
}

TEST_F(ChangedFile, ALargeOneIsRememberedInTheBackground) {
  write_model(path, {.vocab_size = 70'000});
  // A touch that comes before the checksum is done counts as a change, so it is tried later and later.
  for (std::chrono::milliseconds pause(20);; pause *= 2) {
    ASSERT_LT(pause, std::chrono::minutes(5));
    Context context = must(Context::create(open_on(path)));
    std::this_thread::sleep_for(pause);
    set_time(pause.count());
    if (!context.decode({}).ok()) continue;
    flip_a_bit();
    EXPECT_TRUE(fails_with(context.decode({}), StatusCode::kBadData, {"rewritten"}));
    break;
  }
}

class SamplingKeys : public ::testing::Test {
 protected:
  Result<Model> with(const char* key, decltype(MetadataOverride::value) value) const {
    return Model::open(path, {.devices = {{"cpu"}}, .metadata = {{key, std::move(value)}}});
  }

  const TempDir folder;
  const std::string path = write_model(folder / "m.gguf");
};

TEST_F(SamplingKeys, AreAppliedOrRefused) {
  const SamplerOptions options = must(with("general.sampling.sequence", "top_k;temp")).info().sampling;
  EXPECT_EQ(std::tuple(options.top_k, options.top_p, options.min_p), std::tuple(40, 1, 0));
  EXPECT_TRUE(fails_with(with("general.sampling.sequence", "temperature;top_k"), StatusCode::kUnsupported,
                         {"sequence"}));
  EXPECT_TRUE(is_ok(with("general.sampling.mirostat", std::int64_t{0})));
  EXPECT_TRUE(
      fails_with(with("general.sampling.mirostat", std::int64_t{2}), StatusCode::kUnsupported, {"mirostat"}));
  EXPECT_TRUE(fails_with(with("general.sampling.xtc_probability", 0.5), StatusCode::kUnsupported, {"xtc"}));
}

TEST(HugeText, IsRefusedOnlyIfItCannotFit) {
  const TempDir folder;
  const Model model = open_on(write_model(folder / "m.gguf"));
  for (const std::string_view piece : {"a", "aa ab ", "<|eos|>b"}) {
    std::string text;
    while (text.size() < 300'000) text += piece;
    const auto count = static_cast<std::int32_t>(must(model.tokenize(text)).size());
    EXPECT_EQ(must(model.tokenize(text, {.context_length = count})).size(), count);
    const Status refusal = model.tokenize(text, {.context_length = count / 8}).status();
    EXPECT_TRUE(fails_with(refusal, StatusCode::kOutOfRange, {"at least"})) << piece;
    EXPECT_EQ(refusal.cause(), Cause::kPromptTooLong);
  }
}

}  // namespace
}  // namespace keel::test
