// Budgets, and what decoding allocates.

#include <atomic>
#include <cstdlib>
#include <new>

#include "base/strings.h"
#include "keel/base/cause.h"
#include "support/engine_helpers.h"
#include "support/spy_device.h"

namespace {

std::atomic<std::int64_t> allocations = 0;

void* counted(void* memory) {
  ++allocations;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

// The library's array and nothrow forms call these; a sanitizer's do not, but they pair with its own.
void* operator new(std::size_t size) { return counted(std::malloc(size + (size == 0 ? 1 : 0))); }
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size + (size == 0 ? 1 : 0));
}
void* operator new(std::size_t size, std::align_val_t alignment) {
  const auto border = static_cast<std::size_t>(alignment);
  return counted(std::aligned_alloc(border, (size / border + 1) * border));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

namespace keel::test {
namespace {

using enum StatusCode;

TEST(Decoding, AllocatesNothingPerToken) {
  const TempDir folder;
  const Model model =
      open_on(write_model(folder / "model.gguf", {.type = DType::kQ8_0, .context_length = 512}));
  const std::int64_t before_creation = allocations;
  Context context = must(Context::create(model, {.sequences = 2, .pass_tokens = 8}));
  ASSERT_GT(allocations, before_creation) << "the counter does not count";

  Sampler sampler = must(Sampler::create({.repeat_penalty = 1.1F, .seed = 1}));
  BatchItem next{1, 0, true};
  const LogitsCallback sample = [&](std::size_t, std::span<const float> logits) -> Status {
    KEEL_ASSIGN(next.token, sampler.sample(logits));
    return sampler.accept(next.token);
  };
  const std::vector<BatchItem> prompt = batch_of(some_tokens(100), 1);
  must(context.decode(std::span(prompt).first(2)));
  must(context.decode({&next, 1}, sample));

  const std::int64_t before = allocations;
  for (int step = 0; step < 300; ++step) {
    const BatchItem item = next;
    must(context.decode({&item, 1}, sample));
  }
  must(context.decode(prompt));
  must(context.truncate(0, 7));
  EXPECT_EQ(allocations - before, 0);
}

TEST(Decoding, WithWindowsAndStatesAllocatesNothingPerToken) {
  const TempDir folder;
  Context context =
      must(Context::create(open_on(write_model(folder / "model.gguf", spec_of_kind("window_hybrid")))));
  const std::vector<BatchItem> batch = batch_of(some_tokens(900));
  must(context.decode(std::span(batch).first(5)));
  must(context.decode(std::span(batch).first(1)));
  const std::int64_t before = allocations;
  for (const BatchItem& item : batch) must(context.decode({&item, 1}));
  must(context.decode(batch));
  EXPECT_EQ(allocations - before, 0);
}

TEST(Decoding, OnSeveralDevicesAllocatesPlansAndCompilesNothingPerToken) {
  const TempDir folder;
  std::array<Spy, 3> spies;
  spies[1].declines = all_but_matmul;
  spies[2].declines = [](const Graph&, const Node& node) { return node.op == Op::kRmsNorm; };
  const Model model =
      must(open_on(write_model(folder / "model.gguf", {.layers = 5}),
                   {spies[0].open(), spies[1].open(), spies[2].open()}, {.shares = {1, 1, 1}}));
  Context context = must(Context::create(model, {.pass_tokens = 4}));
  const std::vector<BatchItem> batch = batch_of(some_tokens(200));
  must(context.decode(std::span(batch).first(30)));
  must(context.decode(std::span(batch).first(1)));

  for (Spy& spy : spies) spy.set_up_calls = spy.runs = 0;
  const std::int64_t before = allocations;
  for (const BatchItem& item : batch) must(context.decode({&item, 1}));
  EXPECT_EQ(allocations - before, 0);
  must(context.clear(0));
  must(context.decode(batch));
  for (const Spy& spy : spies) {
    EXPECT_EQ(spy.set_up_calls, 0);
    EXPECT_GE(spy.runs, 250);
  }
}

TEST(Decoding, WithATensorSplitAllocatesNothingPerToken) {
  const TempDir folder;
  const Model model = open_on(write_model(folder / "model.gguf"), "cpu,cpu", {.split = SplitMode::kTensor});
  Context context = must(Context::create(model, {.pass_tokens = 4}));
  const std::vector<BatchItem> batch = batch_of(some_tokens(100));
  must(context.decode(std::span(batch).first(5)));
  const std::int64_t before = allocations;
  for (const BatchItem& item : batch) must(context.decode({&item, 1}));
  must(context.decode(batch));
  EXPECT_EQ(allocations - before, 0);
}

class Budget : public ::testing::Test {
 protected:
  /// A slot of the cache takes 256 bytes, so the model's own context takes 256 MiB. No instruction set pads
  /// a head of this size.
  const TempDir folder;
  const std::string path = write_model(
      folder / "model.gguf", {.heads = 2, .kv_heads = 1, .head_size = 32, .context_length = 1 << 20});
  const Model model = open_on(path, "cpu:threads=2:memory=8M");
  const CapturedLog log;
};

TEST_F(Budget, AnUnsetLengthShrinksAndSaysSo) {
  Context context = must(Context::create(model));
  const std::int32_t length = context.options().length;
  EXPECT_GT(length, 4 * 4096);
  EXPECT_LT(length, 8 * 4096);
  EXPECT_NE(log.text().find("1048576 tokens to " + std::to_string(length)), std::string::npos) << log.text();
  EXPECT_TRUE(is_ok(context.decode(batch_of(some_tokens(3)))));
}

TEST_F(Budget, ASetLengthIsRefusedBeforeWeightsMoveWithOneThatFits) {
  const ProgressCallback no_loading = [](const Progress&) {
    ADD_FAILURE() << "weights moved";
    return true;
  };
  const Result<Context> refused = Context::create(model, {.length = 65536}, no_loading);
  ASSERT_TRUE(fails_with(refused, kOutOfMemory,
                         {"out of memory", "65536", "KV cache 16.0 MiB", "8.0 MiB is free", "would fit"}));

  EXPECT_EQ(refused.status().cause(), Cause::kContextTooLarge);
  const std::int32_t length = refused.status().suggestion();
  EXPECT_TRUE(
      refused.status().message().ends_with("A context size of " + std::to_string(length) + " would fit."));
  EXPECT_TRUE(fails_with(Context::create(model, {.length = length + length / 8}), kOutOfMemory));
  EXPECT_TRUE(is_ok(Context::create(model, {.length = length})));
  EXPECT_EQ(log.text(), "");
}

TEST_F(Budget, ShrinkingStopsAtTheMinimum) {
  EXPECT_TRUE(
      fails_with(Context::create(model, {.min_length = 40000}), kOutOfMemory, {"40000", "would fit"}));
}

TEST_F(Budget, WeightsThatDoNotFitLeaveNoContextSize) {
  EXPECT_TRUE(fails_with(Context::create(open_on(path, "cpu:memory=100K")), kOutOfMemory,
                         {"out of memory", "100.0 KiB is free", "No context size", "smaller model"}));
}

TEST_F(Budget, ContextsShareTheWeightsAndReturnTheirMemory) {
  for (int round = 0; round < 3; ++round) {
    const Context first = must(Context::create(model, {.length = 16384}));
    EXPECT_TRUE(fails_with(Context::create(model, {.length = 16384}), kOutOfMemory, {"already loaded"}));
  }
}

}  // namespace
}  // namespace keel::test
