// What `keel check` is too small for, or cannot know: the limits at which the CUDA kernels change their ways.

#include <cmath>
#include <filesystem>

#include "base/strings.h"
#include "conformance/layers.h"
#include "conformance/product.h"
#include "fixture.h"
#include "keel/device/array.h"
#include "kernels/cuda/lowering.h"
#include "kernels/gpu/lowering.h"
#include "os/files.h"
#include "support/paths.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

using namespace conformance;
using Values = std::vector<Value>;

class CudaKernels : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    if (kThreadSanitized) GTEST_SKIP() << "the sanitizer sees nothing inside kernels";
  }

  /// Returns the kernels of the program, with spaces between them.
  static std::string expect_pass(const GraphCase& test, std::string_view device = "cuda") {
    const Scenario scenario = must(test.scenario());
    EXPECT_TRUE(is_ok(compare(must(run_scenario(scenario, must(open_device(device)))),
                              must(run_scenario(scenario, must(open_device("reference")))), test.tolerance)))
        << test.name;
    const gpu::LaunchList launch_list = must(cuda::make_launch_list(
        scenario.graph, gpu::planned_bindings(scenario.graph), {.expanded_bytes = 1 << 20}));
    std::vector<std::string_view> kernels;
    for (const gpu::Launch& launch : launch_list.launches) {
      if (launch.groups(launch.arguments(scenario.live, 0)) > 0) kernels.push_back(launch.variant.kernel);
    }
    return join(kernels, " ");
  }
};

TEST_F(CudaKernels, NoKernelSpillsRegisters) {
  int kernels = 0;
  for (const auto& file : std::filesystem::directory_iterator(test::build_path("src/kernels/cuda"))) {
    if (file.path().extension() != ".txt") continue;
    const std::string report = must(read_file(file.path(), 1 << 20));
    const std::vector<std::string_view> lines = split(report, '\n');
    for (std::size_t i = 0; i + 1 < lines.size(); ++i) {
      if (lines[i].find("Function properties for keel_") == std::string_view::npos) continue;
      ++kernels;
      // The sine of a large angle takes a few words of stack.
      const bool has_sine = lines[i].ends_with("keel_rope") || lines[i].ends_with("keel_rotate_store");
      EXPECT_TRUE(lines[i + 1].ends_with(" 0 bytes spill stores, 0 bytes spill loads"))
          << lines[i] << lines[i + 1];
      EXPECT_TRUE(has_sine || trim(lines[i + 1]).starts_with("0 bytes stack")) << lines[i] << lines[i + 1];
    }
  }
  EXPECT_GE(kernels, 30 * 5 + 30);
}

TEST_F(CudaKernels, EveryOpThatOpenClRunsIsRun) {
  const Device device = must(open_device("cuda"));
  for (const GraphCase& each : graph_cases()) {
    const Graph graph = must(each.scenario()).graph;
    const gpu::LaunchList shared =
        must(gpu::make_launch_list(graph, gpu::planned_bindings(graph), {SIZE_MAX, 32 << 10}, gpu::lower));
    EXPECT_EQ(must(device.query(graph)).runs, shared.runs) << each.name;
  }
}

TEST_F(CudaKernels, RowsOfAnyLengthAreMultiplied) {
  // Around what a block stages at once, and beyond twice that.
  for (const auto& [dtype, depth] : {std::pair{DType::kF16, 9984},
                                     {DType::kF16, 9985},
                                     {DType::kF32, 20063},
                                     {DType::kBF16, 9983},
                                     {DType::kQ4_0, 26624},
                                     {DType::kQ8_0, 26656},
                                     {DType::kQ4_K, 26880},
                                     {DType::kQ6_K, 53504}}) {
    const auto build = [dtype = dtype, depth = depth](ScenarioBuilder& b) {
      const Value x = b.rms_norm(b.activations(b.tokens(1), Sizes{depth}), random_vector(b, depth), 1e-5F);
      const Value up = b.matmul(x, random_matrix(b, dtype, 130, depth));
      return Values{b.gated(b.matmul(x, random_matrix(b, dtype, 130, depth)), up, Activation::kGelu)};
    };
    const double tolerance = is_quantized(dtype) ? rounding_tolerance(dtype) : kSumTolerance;
    EXPECT_EQ(expect_pass({to_string(TensorType{dtype, {depth}}), tolerance, build}), "matvec");
  }
}

/// Three products after a norm, one of them of another type, and each with a bias; a gate; and a residual.
Values fused_layer(ScenarioBuilder& b, std::int64_t live, DType dtype, std::int64_t rows) {
  const auto tokens = b.tokens(live);
  const Value x = b.activations(tokens, Sizes{256}, Form::kSliced);
  const auto project = [&](Value from, DType type) {
    const Value product = b.matmul(from, random_matrix(b, type, rows, 256));
    return b.add(product, random_vector(b, rows));
  };
  const Value normed = b.rms_norm(x, random_vector(b, 256), 1e-5F);
  Values results = {project(normed, dtype), project(normed, dtype), project(normed, DType::kF32)};
  const Value again = b.rms_norm(x, random_vector(b, 256), 1e-5F);
  const Value gate = project(again, dtype);
  results.push_back(b.gated(gate, project(again, dtype), Activation::kSilu));
  results.push_back(b.add(results[0], b.scale(project(x, dtype), 0.22F)));
  return results;
}

TEST_F(CudaKernels, NormsBiasesGatesAndResidualsAreFused) {
  for (const DType dtype : {DType::kF16, DType::kQ4_K}) {
    const auto layer = [&](std::int64_t live) {
      return GraphCase{"layer", 2 * rounding_tolerance(dtype),
                       [=](ScenarioBuilder& b) { return fused_layer(b, live, dtype, 70); }};
    };
    EXPECT_EQ(expect_pass(layer(1)), "matvec matvec matvec matvec");
    for (const int live : {2, 8})
      EXPECT_EQ(
          expect_pass(layer(live)),
          "round_uses small_batch round_uses small_batch round_uses small_batch round_uses small_batch");
    for (const int live : {9, 17, 33, 64})
      EXPECT_EQ(expect_pass(layer(live)),
                "round_uses batch round_uses batch round_uses batch round_uses batch");
    EXPECT_EQ(expect_pass(layer(65)),
              "round_rows expand gemm finish expand gemm finish round_rows expand gemm finish "
              "round_rows expand gemm expand gemm finish round_rows expand gemm finish");
    expect_pass(layer(131), "cuda:cublas=0");
    expect_pass(layer(9), "cuda:tensor_cores=0");
  }
}

TEST_F(CudaKernels, ALargeMatrixIsDecodedInPieces) {
  standin::reset({.mebibytes = 8});  // Pieces of 64 KiB.
  expect_pass({"pieces", rounding_tolerance(DType::kF16),
               [](ScenarioBuilder& b) { return fused_layer(b, 66, DType::kF16, 333); }});
  EXPECT_GE(standin::calls_of("cublasGemmEx"), 6 * 3);
}

TEST_F(CudaKernels, AMatrixMayStartWithinAPanel) {
  standin::reset({.mebibytes = 8});
  const Device device = must(open_device("cuda"));
  const TensorType type{DType::kQ5_0, {200, 256}};
  for (const auto& [live, up_row] : {std::pair{1, 45}, {1, 32}, {9, 45}, {9, 63}, {65, 45}, {65, 63}}) {
    ScenarioBuilder b("panels");
    const Values matrices = {random_matrix(b, type.dtype, 200, 256), random_matrix(b, type.dtype, 200, 256)};
    const Value x = b.activations(b.tokens(live), Sizes{256});
    const Value gate = b.matmul(x, matrices[0]);
    const Scenario scenario =
        must(b.finish(Values{b.gated(gate, b.matmul(x, matrices[1]), Activation::kSilu)}));
    std::vector<Tensor> views;
    for (const int row : {13, up_row}) {
      const Tensor whole = must(device.allocate({{type.dtype, {270, 256}}, Op::kWeight, kAsMatrix}));
      views.push_back(must(whole.view(type, row * type.row_bytes())));
      must(Array(device, views.back()).copy_from(scenario.parameters[views.size() - 1]));
    }
    EXPECT_TRUE(is_ok(compare(must(must(LoadedScenario::create(scenario, device, views)).run(scenario.live)),
                              must(run_scenario(scenario, must(open_device("reference")))),
                              rounding_tolerance(type.dtype))));
  }
}

TEST_F(CudaKernels, ActivationsBeyondTheRangeOfF16LoseNothing) {
  for (const auto& [size, live] : {std::pair{1e12F, 9}, {1e-12F, 9}, {1e12F, 65}, {1e-12F, 65}}) {
    const float magnitude = size;
    expect_pass({"range", rounding_tolerance(DType::kF16), [&, live = live](ScenarioBuilder& b) {
                   const Value x = b.activations(b.tokens(live), Sizes{64}, Form::kPlain, magnitude);
                   return Values{b.scale(b.matmul(x, random_matrix(b, DType::kF16, 40, 64)), 1 / magnitude)};
                 }});
  }
}

TEST_F(CudaKernels, TuringDoesWithoutBf16) {
  standin::reset({.capability = 75});
  for (const DType dtype : {DType::kBF16, DType::kMXFP4}) {
    expect_pass({"bf16", kSumTolerance, [&](ScenarioBuilder& b) { return fused_layer(b, 65, dtype, 40); }});
  }
  expect_pass(
      {"batch", kSumTolerance, [](ScenarioBuilder& b) { return fused_layer(b, 20, DType::kBF16, 40); }});
}

struct Heads {
  std::int64_t tokens;
  std::int64_t heads;
  std::int64_t groups;
  std::int64_t key_size;
  std::int64_t value_size;
  std::int64_t slots;
};

/// Two sequences, far apart, the second with a window. Token 3 sees nothing, and the last sees a slot of NaN.
Value two_sequences(ScenarioBuilder& b, const Heads& shape, float query_magnitude) {
  const auto tokens = b.tokens(shape.tokens);
  const auto last_slot = static_cast<std::int32_t>(shape.slots - 1);
  std::vector<std::int32_t> ranges;
  for (std::int32_t t = 0; t < shape.tokens; ++t) {
    const auto end =
        static_cast<std::int32_t>(t < shape.tokens / 2 ? t + 1 : shape.slots - shape.tokens + t + 1);
    const auto begin = static_cast<std::int32_t>(t < shape.tokens / 2 ? 0 : end - shape.slots / 2);
    ranges.insert(ranges.end(), {t == 3 ? end : begin, end});
  }
  const TensorType value_type{DType::kF16, {shape.slots, shape.groups, shape.value_size}};
  Bytes values = random_tensor(value_type, 1, b.random());
  std::fill(values.begin() + values.size() / shape.slots * last_slot, values.end(), std::byte{0xFF});
  const Value queries =
      b.activations(tokens, Sizes{shape.heads, shape.key_size}, Form::kSliced, query_magnitude);
  const Value keys =
      b.random_parameter(Op::kState, {DType::kF16, {shape.slots, shape.groups, shape.key_size}});
  return b.attention(queries, keys, b.parameter(Op::kState, value_type, std::move(values)),
                     b.integers(tokens, ranges, 2),
                     3 / query_magnitude / std::sqrt(static_cast<float>(shape.key_size)));
}

TEST_F(CudaKernels, AttentionIsTiledForManyTokensAndSplitForFew) {
  const auto kernels_of = [](const Heads& shape, float query_magnitude = 1) {
    return expect_pass(
        {to_string(Sizes{shape.tokens, shape.heads, shape.key_size}), kSumTolerance,
         [&](ScenarioBuilder& b) { return Values{two_sequences(b, shape, query_magnitude)}; }});
  };
  for (const Heads& shape : {Heads{70, 2, 2, 128, 128, 300},
                             {33, 6, 2, 64, 64, 333},
                             {37, 7, 1, 80, 96, 200},
                             {40, 1, 1, 8, 40, 99}})
    EXPECT_EQ(kernels_of(shape), "plan_attention tiled_attention split_attention merge_attention");
  EXPECT_EQ(kernels_of({33, 1, 1, 64, 64, 99}, 1e9F),
            "plan_attention tiled_attention split_attention merge_attention");
  for (const Heads& shape : {Heads{2, 5, 1, 128, 128, 9000},
                             {32, 1, 1, 8, 8, 600},
                             {4, 2, 2, 256, 72, 700},
                             {2, 8, 2, 80, 80, 1100}})
    EXPECT_TRUE(kernels_of(shape).ends_with(" split_attention merge_attention"));
  EXPECT_EQ(kernels_of({33, 2, 1, 512, 512, 99}), "plan_attention tiled_attention merge_attention");
  EXPECT_EQ(kernels_of({2, 2, 1, 1024, 1024, 600}), "attention merge_parts");
}

/// The jobs that the card makes of a batch, seen through a kernel that does nothing.
TEST_F(CudaKernels, EachSequenceTakesItsOwnAttentionKernel) {
  const AttentionLayer layer{DType::kF16, 4, 1, 64, 64};
  const Steps steps = {{1, 700}, {40, 100}, {1, 5}};
  const Scenario scenario = must(GraphCase{
      "mixed", 0, [&](ScenarioBuilder& b) {
        return Values{paged_sequences(b, layer, steps)};
      }}.scenario());
  const std::vector<float> expected =
      values_of(must(run_scenario(scenario, must(open_device("reference")))).at(0));
  const auto right_tokens_without = [&](const char* kernel) {
    standin::reset({.broken_kernel = kernel});
    const std::vector<float> actual =
        values_of(must(run_scenario(scenario, must(open_device("cuda")))).at(0));
    std::string marks;
    for (std::size_t token = 0; token < 42; ++token)
      marks += std::abs(actual[token * 256] - expected[token * 256]) < 1e-4 ? '+' : '-';
    return marks;
  };
  EXPECT_EQ(right_tokens_without("tiled"), "+" + std::string(40, '-') + "+");
  EXPECT_EQ(right_tokens_without("split"), "-" + std::string(40, '+') + "-");
}

TEST_F(CudaKernels, AContextIsCutForTheSizeOfTheCard) {
  for (const int multiprocessors : {3, 132}) {
    standin::reset({.multiprocessors = multiprocessors});
    standin::start_counting();
    for (const Steps& steps : {Steps{{1, 20000}}, Steps{{5, 9000}, {1, 3000}}}) {
      expect_pass({"parts", kSumTolerance, [&](ScenarioBuilder& b) {
                     return Values{paged_sequences(b, {DType::kF16, 4, 1, 32, 32}, steps)};
                   }});
    }
    for (const standin::LaunchCount& launch : standin::stop_counting()) {
      if (launch.kernel != "keel_split_attention" && !launch.kernel.starts_with("keel_tiled")) continue;
      EXPECT_GE(launch.blocks, 2 * multiprocessors) << launch.kernel;
      EXPECT_LE(launch.blocks, 2 * multiprocessors + 6) << launch.kernel;
    }
  }
}

TEST_F(CudaKernels, WideHeadsAndCodedCachesTakeTheFastKernels) {
  for (const DType cache : {DType::kF16, DType::kQ8_0}) {
    for (const AttentionLayer& layer : {AttentionLayer{cache, 4, 2, 128, 128},
                                        {cache, 4, 2, 256, 256},
                                        {cache, 8, 1, 512, 512},
                                        {cache, 40, 1, 576, 512}}) {
      const std::string kernels = expect_pass({"fast", kSumTolerance, [&](ScenarioBuilder& b) {
                                                 return Values{paged_sequences(b, layer, {{1, 270}, {9, 0}})};
                                               }});
      EXPECT_TRUE(kernels.starts_with("plan_attention tiled_attention")) << kernels;
    }
  }
}

TEST_F(CudaKernels, ExpertsAreGroupedAndTheirGateIsFused) {
  using enum ExpertsLayer::Gate;
  standin::reset({.multiprocessors = 40});
  for (const ExpertsLayer::Gate gate : {kTwoMatrices, kOneMatrix, kClampedWithBiases}) {
    const auto kernels_of = [&](std::int64_t tokens) {
      return expect_pass({"experts", 2 * rounding_tolerance(DType::kQ5_K), [&](ScenarioBuilder& b) {
                            return Values{gated_experts(b, {DType::kQ5_K, 7, 2, 96, 768, gate}, tokens)};
                          }});
    };
    EXPECT_EQ(kernels_of(1), "matvec");
    EXPECT_EQ(kernels_of(8), "group_uses round_uses small_batch");
    EXPECT_EQ(kernels_of(200), "group_uses round_uses batch");
  }
}

TEST_F(CudaKernels, ARecurrentLayerIsOneKernel) {
  using enum MixerLayer::Kind;
  const auto kernels_of = [](MixerLayer::Kind kind) {
    return expect_pass({"mixer", kSumTolerance, [&](ScenarioBuilder& b) {
                          return Values{recurrent_mixer(b, {kind, 2, 6, 16, 32}, Steps(3))};
                        }});
  };
  EXPECT_EQ(kernels_of(kDeltaNet), "order_tokens recurrence");
  EXPECT_EQ(kernels_of(kTiledDeltaNet), "order_tokens recurrence");
  EXPECT_EQ(kernels_of(kMamba), "order_tokens recurrence elementwise");  // The case scales its result.
  EXPECT_EQ(kernels_of(kShortConv), "order_tokens causal_conv");
}

TEST_F(CudaKernels, ExpertsOfMoreThan2To31ValuesAreTaken) {
  GraphBuilder b;
  const Value experts = b.weight("experts", {DType::kQ4_K, {256, 2048, 7168}});
  const Graph graph = must(b.build({b.expert_matmul(b.input("x", {DType::kF32, {4, 1, 7168}}), experts,
                                                    b.input("choices", {DType::kI32, {4, 8}}))}));
  EXPECT_TRUE(is_ok(must(must(open_device("cuda")).query(graph)).check_complete(graph)));
}

Values rotate_and_store(ScenarioBuilder& b, RopePairing pairing, DType dtype,
                        std::span<const std::int32_t> slots) {
  const auto tokens = b.tokens(std::ssize(slots));
  const Value positions = counting(b, tokens);
  const Value frequencies = random_vector(b, 5);
  const Value where = b.integers(tokens, slots);
  const auto rotated = [&](std::int64_t heads) {
    return b.rope(b.activations(tokens, Sizes{heads, 14}, Form::kPermuted), positions, frequencies, pairing,
                  0.7F);
  };
  const Value queries = rotated(9);
  for (const Value rows : {rotated(3), b.activations(tokens, Sizes{3, 14}, Form::kSliced)})
    b.scatter_rows(b.random_parameter(Op::kState, {dtype, {8, 3, 14}}), where, rows);
  return {queries};
}

TEST_F(CudaKernels, RopeAndTheCacheAreOneKernelInWhichTheLastOfASlotWins) {
  for (const RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalves}) {
    for (const auto& [dtype, tolerance] : {std::pair{DType::kF32, kF32Tolerance}, {DType::kF16, 0x1p-10}}) {
      const auto build = [&, dtype = dtype](ScenarioBuilder& b) {
        return rotate_and_store(b, pairing, dtype, std::array{7, 2, 0, 2, 7, 5});
      };
      EXPECT_EQ(expect_pass({"store", tolerance, build}), "rotate_store");
    }
  }
}

TEST_F(CudaKernels, TheFusedAndTheTiledKernelsReportBadIndices) {
  const auto outcome = [](const decltype(GraphCase::build)& build) {
    return run_scenario(must(GraphCase{"bad", 0, build}.scenario()), must(open_device("cuda")));
  };
  const auto bad_slot = [](ScenarioBuilder& b) {
    return rotate_and_store(b, RopePairing::kHalves, DType::kF16, std::array{1, 8, 2});
  };
  EXPECT_TRUE(fails_with(outcome(bad_slot), StatusCode::kOutOfRange, {"scatter_rows", "index 8", "8 rows"}));
  const auto bad_range = [](ScenarioBuilder& b) {
    const auto tokens = b.tokens(40);
    std::vector<std::int32_t> ranges(80);
    ranges[2 * 21 + 1] = 10;
    const Value cache = b.random_parameter(Op::kState, {DType::kF16, {9, 1, 8}});
    return Values{
        b.attention(b.activations(tokens, Sizes{1, 8}), cache, cache, b.integers(tokens, ranges, 2), 1)};
  };
  EXPECT_TRUE(fails_with(outcome(bad_range), StatusCode::kOutOfRange, {"[0, 10)", "9 slots"}));
}

}  // namespace
}  // namespace keel::test
