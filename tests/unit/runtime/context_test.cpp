#include <cstring>
#include <filesystem>
#include <limits>

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

using enum StatusCode;

class ContextTest : public ::testing::Test {
 protected:
  /// Decodes the first half of the tokens, lets `fail` fail, and expects the second half to go on as if
  /// nothing had happened.
  void expect_no_trace(const Model& subject, const std::function<void(Context&)>& fail) const {
    const std::vector<BatchItem> batch = batch_of(tokens);
    const std::vector<float> expected = logits_of(subject, tokens);
    Context context = must(Context::create(subject, {.length = 40, .sequences = 2, .pass_tokens = 4}));
    must(context.decode(std::span(batch).first(10)));
    fail(context);
    EXPECT_EQ(context.size(0), 10);
    EXPECT_EQ(context.size(1), 0);
    EXPECT_TRUE(
        same_bits(logits_of(context, std::span(batch).subspan(10)), std::span(expected).subspan(10 * 300)));
  }

  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf");
  const Model model = open_on(path);
  const std::vector<Token> tokens = some_tokens(20);
  const std::vector<BatchItem> others = batch_of(some_tokens(15, 256, 9));
};

TEST_F(ContextTest, SettlesItsOptions) {
  EXPECT_EQ(must(Context::create(model)).options().length, 256);
  const ContextOptions options = must(Context::create(model, {.length = 5, .sequences = 2})).options();
  EXPECT_EQ(options.length, 5);
  EXPECT_EQ(options.pass_tokens, 10);
  EXPECT_EQ(options.pass_logits, 10);
}

TEST_F(ContextTest, CopiesASequenceOnAnyDevicesAndSplit) {
  const std::string wide = write_model(folder / "wide.gguf", {.hidden_size = 128});
  for (const DType type : {DType::kF16, DType::kQ8_0}) {
    for (const SplitMode split : {SplitMode::kNone, SplitMode::kLayer, SplitMode::kTensor})
      EXPECT_TRUE(copies_sequences(
          open_on(wide, "cpu:threads=1,hostile:decline=0", {.split = split, .shares = {1, 2}}), type));
  }
  Context context = must(Context::create(model, {.sequences = 2}));
  EXPECT_TRUE(fails_with(context.copy(0, 1, 1), kOutOfRange, {"which has 0"}));
  EXPECT_TRUE(fails_with(context.copy(0, 2, 0), kOutOfRange, {"no sequence 2"}));
}

TEST_F(ContextTest, RefusesSenselessOptions) {
  EXPECT_TRUE(fails_with(Context::create(model, {.length = -1}), kInvalidArgument, {"length", "-1"}));
  EXPECT_TRUE(fails_with(Context::create(model, {.sequences = 0}), kInvalidArgument, {"sequences"}));
  EXPECT_TRUE(fails_with(Context::create(model, {.pass_tokens = 0}), kInvalidArgument, {"pass_tokens"}));
  EXPECT_TRUE(fails_with(Context::create(model, {.pass_logits = -3}), kInvalidArgument, {"pass_logits"}));
  EXPECT_TRUE(
      fails_with(Context::create(model, {.length = 1 << 30, .sequences = 2}), kOutOfRange, {"too many"}));
}

TEST_F(ContextTest, OutlivesItsModelHandle) {
  Context context = must(Context::create(open_on(path)));
  EXPECT_TRUE(same_bits(logits_of(context, batch_of(tokens)), logits_of(model, tokens)));
}

TEST_F(ContextTest, TruncatingForgetsTheEnd) {
  expect_no_trace(model, [&](Context& context) {
    must(context.decode({}));
    must(context.decode(others));
    must(context.decode(batch_of(tokens, 1)));
    EXPECT_EQ(context.size(0), 25);
    EXPECT_TRUE(fails_with(context.truncate(0, 26), kOutOfRange, {"26", "25"}));
    EXPECT_TRUE(fails_with(context.truncate(0, -1), kOutOfRange));
    EXPECT_TRUE(fails_with(context.clear(2), kOutOfRange, {"no sequence 2"}));
    must(context.truncate(0, 10));
    must(context.clear(1));
  });
}

TEST_F(ContextTest, RefusesABadBatchWhole) {
  expect_no_trace(model, [&](Context& context) {
    const auto ending_in = [&](BatchItem last) {
      std::vector<BatchItem> batch = others;
      batch.push_back(last);
      return context.decode(batch);
    };
    EXPECT_TRUE(fails_with(ending_in({300}), kOutOfRange, {"token id 300", "299"}));
    EXPECT_TRUE(fails_with(ending_in({-1}), kOutOfRange, {"token id -1"}));
    EXPECT_TRUE(fails_with(ending_in({1, 2}), kOutOfRange, {"no sequence 2"}));
    EXPECT_TRUE(fails_with(ending_in({1, -1}), kOutOfRange, {"no sequence -1"}));
    EXPECT_TRUE(fails_with(context.decode(batch_of(some_tokens(31))), kOutOfRange, {"41", "40"}));
  });
}

TEST_F(ContextTest, CancelsBetweenPasses) {
  expect_no_trace(model, [&](Context& context) {
    std::vector<std::uint64_t> seen;
    const ProgressCallback progress = [&](const Progress& now) {
      seen.push_back(now.done);
      EXPECT_EQ(now.total, 15);
      return now.done < 8;
    };
    EXPECT_TRUE(fails_with(context.decode(others, {}, progress), kCancelled));
    EXPECT_EQ(seen, (std::vector<std::uint64_t>{4, 8}));
  });
}

TEST_F(ContextTest, AFailingCallbackEndsTheDecode) {
  expect_no_trace(model, [&](Context& context) {
    const LogitsCallback fails = [](std::size_t item, std::span<const float>) {
      return item == 9 ? Status(kIoError, "disk") : Status();
    };
    const LogitsCallback throws = [](std::size_t, std::span<const float>) -> Status {
      throw std::bad_alloc();
    };
    EXPECT_TRUE(fails_with(context.decode(others, fails), kIoError, {"disk"}));
    EXPECT_TRUE(fails_with(context.decode(others, throws), kOutOfMemory));
  });
}

TEST_F(ContextTest, NaNInTheCacheIsGoneWithTheFailedDecode) {
  constexpr Token kDamaged = 280;
  ModelDraft draft = generate_model({.tied = false});
  std::memset(&draft.tensor("token_embd.weight").bytes[sizeof(float) * 64 * kDamaged], 0xFF, sizeof(float));
  draft.write(folder / "damaged.gguf");
  for (const std::string& device : cpu_variants()) {
    expect_no_trace(open_on(folder / "damaged.gguf", device), [&](Context& context) {
      std::vector<BatchItem> batch = others;
      batch[5].token = kDamaged;
      EXPECT_TRUE(fails_with(context.decode(batch), kBadData, {"damaged.gguf", "NaN", "again"})) << device;
    });
  }
}

TEST_F(ContextTest, OneBadLogitIsFoundAnywhereInARow) {
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
    for (const std::size_t row : {0, 255, 299}) {
      ModelDraft draft = generate_model({.tied = false});
      std::memcpy(&draft.tensor("output.weight").bytes[sizeof(float) * 64 * row], &bad, sizeof(float));
      Context context = must(Context::create(open_on(draft.write(folder / "bad.gguf"))));
      EXPECT_TRUE(fails_with(context.decode(std::span(others).first(1)), kBadData, {"NaN or infinite"}))
          << row;
    }
  }
}

TEST_F(ContextTest, NaNSurvivesTheRoundingOfActivations) {
  for (const DType type : {DType::kF16, DType::kBF16, DType::kQ8_0, DType::kQ4_K}) {
    for (const std::string name : {"blk.0.attn_norm.weight", "blk.0.ffn_norm.weight", "output_norm.weight"}) {
      ModelDraft draft = generate_model({.type = type, .layers = 1, .hidden_size = 256, .ffn_size = 256});
      std::memset(&draft.tensor(name).bytes[sizeof(float) * 37], 0xFF, sizeof(float));
      draft.write(folder / "nan.gguf");
      for (const std::string& device : cpu_variants()) {
        Context context = must(Context::create(open_on(folder / "nan.gguf", device)));
        EXPECT_TRUE(fails_with(context.decode(others), kBadData, {"NaN"}))
            << info(type).name << ' ' << name << ' ' << device;
      }
    }
  }
}

TEST_F(ContextTest, AFileCutShortWhileMappedIsAnError) {
  for (const std::string device : {"cpu", "reference"}) {
    const std::string own = write_model(folder / (device + ".gguf"));
    const Model not_loaded = open_on(own, device);
    Context context = must(Context::create(open_on(own, device)));
    must(context.decode(others));
    std::filesystem::resize_file(own, 9000);
    EXPECT_TRUE(fails_with(context.decode(others), kBadData, {own, "truncated"}));
    EXPECT_EQ(context.size(0), 15);
    EXPECT_TRUE(fails_with(Context::create(not_loaded), kBadData, {own, "truncated"}));
  }
}

TEST_F(ContextTest, LearnedPositionsAreAHardLimit) {
  const Model gpt2 =
      open_on(write_model(folder / "gpt2.gguf", {.architecture = "gpt2", .context_length = 20}));
  EXPECT_TRUE(fails_with(Context::create(gpt2, {.length = 21}), kOutOfRange, {"21", "20 positions"}));
  Context context = must(Context::create(gpt2, {.sequences = 2}));
  must(context.decode(batch_of(tokens, 1)));
  EXPECT_TRUE(fails_with(context.decode(batch_of(some_tokens(1), 1)), kOutOfRange, {"21", "20"}));
}

TEST_F(ContextTest, RotatedPositionsMayGoPastTheTrainedLength) {
  const CapturedLog log;
  EXPECT_EQ(logits_of(model, some_tokens(260), {.length = 260}).size(), 260 * 300);
  EXPECT_NE(log.text().find("longer than the 256"), std::string::npos) << log.text();
}

TEST_F(ContextTest, LoadingReportsProgressOnceAndCanBeCancelled) {
  Progress last;
  EXPECT_TRUE(fails_with(
      Context::create(model, {}, [](const Progress& now) { return now.done < now.total / 2; }), kCancelled));
  const ProgressCallback record = [&](const Progress& now) {
    EXPECT_GE(now.done, last.done);
    last = now;
    return true;
  };
  Context context = must(Context::create(model, {}, record));
  EXPECT_EQ(last.done, last.total);
  EXPECT_GE(last.total, model.info().weight_bytes);
  EXPECT_TRUE(same_bits(logits_of(context, batch_of(tokens)), logits_of(open_on(path), tokens)));
  EXPECT_TRUE(is_ok(Context::create(model, {}, [](const Progress&) { return false; })));
}

}  // namespace
}  // namespace keel::test
