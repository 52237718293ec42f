// Whole models on the CPU, against the reference backend.

#include "support/engine_helpers.h"
#include "tensor/traits.h"

namespace keel::test {
namespace {

/// The most normalized mean squared error. It comes from rounding the activations: always to F16 in the KV
/// cache, and before a matmul as docs/accuracy.md lists for each instruction set.
double tolerance(DType type, std::string_view device) {
  constexpr double kUnrounded = 1e-7;
  constexpr double kSixteenBitIntegers = 1e-6;
  constexpr double kBf16 = 2e-4;
  constexpr double kBytes = 1e-3;
  if (type == DType::kF32) return kUnrounded;
  if (info(type).block_size > 1) return kBytes;
  if (device.ends_with("bf16") || device.ends_with("amx"))
    return type == DType::kBF16 ? kBf16 : kSixteenBitIntegers;
  return device.ends_with("avx2") || device.ends_with("vnni") ? kSixteenBitIntegers : kUnrounded;
}

void expect_agreement(const ModelSpec& spec) {
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", spec);
  const std::vector<float> expected = prompt_then_steps(open_on(path, "reference"));
  for (const std::string& device : cpu_variants()) {
    const std::vector<float> actual = prompt_then_steps(open_on(path, device + ":threads=3"));
    ASSERT_EQ(actual.size(), 23 * spec.vocab_size);
    EXPECT_LE(normalized_error(actual, expected), tolerance(spec.type, device))
        << spec.architecture << " on " << device;
  }
}

/// Odd numbers of blocks, heads and rows, so that no tile divides them.
ModelSpec awkward_spec(DType type) {
  ModelSpec spec{.type = type, .heads = 3, .kv_heads = 1, .head_size = 22, .vocab_size = 307};
  const std::int64_t block = info(type).block_size;
  spec.hidden_size = block == 1 ? 67 : block < 256 ? 3 * block : 256;
  spec.ffn_size = block == 1 ? 131 : block < 256 ? 5 * block : 768;
  if (block > 1) spec.head_size = block;
  if (block > 32) spec.layers = 1;
  return spec;
}

class Agreement : public ::testing::TestWithParam<DType> {};

TEST_P(Agreement, LlamaWithTiedEmbeddings) { expect_agreement(awkward_spec(GetParam())); }

TEST_P(Agreement, GraniteWithBiasesAndItsOwnOutput) {
  ModelSpec spec = awkward_spec(GetParam());
  spec.architecture = "granite";
  spec.heads = 6;
  spec.kv_heads = 2;
  spec.head_size = 16;
  spec.tied = false;
  spec.biases = true;
  expect_agreement(spec);
}

TEST_P(Agreement, Gpt2) {
  ModelSpec spec = awkward_spec(GetParam());
  spec.architecture = "gpt2";
  spec.hidden_size = spec.hidden_size == 67 ? 69 : spec.hidden_size;
  spec.heads = spec.hidden_size == 256 ? 2 : 3;
  spec.head_size = 0;
  spec.context_length = 29;
  expect_agreement(spec);
}

std::vector<DType> weight_types() {
  std::vector<DType> types;
  for (const DTypeInfo& type : all_dtypes()) {
    if (is_weight_type(type.dtype) && is_gguf_type(type.dtype)) types.push_back(type.dtype);
  }
  return types;
}

INSTANTIATE_TEST_SUITE_P(EveryType, Agreement, ::testing::ValuesIn(weight_types()),
                         [](const auto& test) { return std::string(keel::info(test.param).name); });

}  // namespace
}  // namespace keel::test
