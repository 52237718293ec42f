// Whole models, against the reference backend.

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <new>

#include "fixture.h"
#include "keel/engine/context.h"
#include "support/model_generator.h"

namespace {
std::atomic<std::int64_t> allocations = 0;
}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size + 1)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
#endif

namespace keel::test {
namespace {

std::vector<float> logits_of(const std::string& path, std::string_view device, std::int32_t pass_tokens) {
  const Model model = must(Model::open(path, {.devices = {must(DeviceSpec::parse(device))}}));
  Context context = must(Context::create(model, {.length = 300, .pass_tokens = pass_tokens}));
  std::vector<BatchItem> batch;
  batch.reserve(270);
  for (Token i = 0; i < 270; ++i) batch.push_back({i * 37 % 256, 0, i % 16 == 13});
  std::vector<float> rows;
  must(context.decode(batch, [&](std::size_t /*item*/, std::span<const float> logits) {
    rows.insert(rows.end(), logits.begin(), logits.end());
    return Status();
  }));
  return rows;
}

TEST_F(OpenCl, ModelsMatchTheReferenceWithTheSameBitsForAnyPassSize) {
  for (const ModelSpec& spec :
       {ModelSpec{.type = DType::kQ8_0, .context_length = 300},
        ModelSpec{.architecture = "gpt2", .type = DType::kF16, .context_length = 300}}) {
    SCOPED_TRACE(spec.architecture);
    const TempDir folder;
    const std::string path = write_model(folder / "model.gguf", spec);
    const std::vector<float> expected = logits_of(path, "reference", 100);
    const std::vector<float> actual = logits_of(path, "opencl:cache=0", 100);
    ASSERT_EQ(actual.size(), 17 * spec.vocab_size);
    double error = 0;
    double power = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      power += std::pow(expected[i], 2);
    }
    EXPECT_LE(error / power, 1e-7);  // Activations stay F32, so only the F16 cache can tip a rounding.
    EXPECT_TRUE(logits_of(path, "opencl:cache=0", 1) == actual);
  }
}

TEST_F(OpenCl, DecodingAllocatesNothingPerToken) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer owns operator new";
  if (open_opencl().info().automatic) GTEST_SKIP() << "a GPU's driver may allocate, and would be counted";
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.type = DType::kQ8_0, .context_length = 300});
  const Model model = must(Model::open(path, {.devices = {must(DeviceSpec::parse("opencl:cache=0"))}}));
  Context context = must(Context::create(model, {.pass_tokens = 1}));
  const BatchItem next{1, 0, true};
  for (int warming = 0; warming < 20; ++warming) must(context.decode({&next, 1}));
  const std::int64_t before = allocations;
  ASSERT_GT(before, 0) << "the counter does not count";
  for (int token = 0; token < 50; ++token) must(context.decode({&next, 1}));
  EXPECT_EQ(allocations, before);
}

}  // namespace
}  // namespace keel::test
