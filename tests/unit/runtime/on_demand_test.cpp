// Weights that the CPU reads while the model runs: experts that stream, and a quick start.

#include <atomic>

#include "conformance/random_data.h"
#include "keel/backends/devices.h"
#include "keel/device/array.h"
#include "keel/graph/builder.h"
#include "runtime/plan_report.h"
#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class OnDemandModel : public ::testing::Test {
 protected:
  static ContextOptions options() { return {.length = 64, .pass_tokens = 8}; }

  /// A prompt in three passes, and then enough single tokens for every weight to be laid out.
  static std::vector<float> run(const Model& model) {
    Context context = must(Context::create(model, options()));
    std::vector<BatchItem> batch = batch_of(some_tokens(36));
    for (BatchItem& item : std::span(batch).first(16)) item.wants_logits = false;
    std::vector<float> all = logits_of(context, std::span(batch).first(20));
    for (const BatchItem& item : std::span(batch).subspan(20)) {
      const std::vector<float> row = logits_of(context, {&item, 1});
      all.insert(all.end(), row.begin(), row.end());
    }
    return all;
  }

  const TempDir folder;
};

TEST_F(OnDemandModel, AQuickStartKeepsTheBits) {
  for (const std::string& kind : with_layer_kinds({"dense"})) {
    for (const DType type : {DType::kF16, DType::kQ8_0}) {
      ModelSpec spec = spec_of_kind(kind);
      spec.type = type;
      spec.tied = kind == "dense";
      const std::string path = write_model(folder / (kind + std::string(info(type).name)), spec);
      EXPECT_TRUE(same_bits(run(open_on(path, "cpu:threads=3", {.quick_start = true})), run(open_on(path))))
          << kind;
    }
  }
}

TEST_F(OnDemandModel, ExpertsStreamOnlyIfNoDeviceHasRoom) {
  for (const DType type : {DType::kF16, DType::kQ8_0}) {
    ModelSpec spec = spec_of_kind("latent");
    spec.type = type;
    spec.layers = 3;
    const ModelDraft draft = generate_model(spec);
    std::uint64_t experts = 0;
    for (const ModelDraft::Tensor& tensor : draft.tensors)
      experts += tensor.name.ends_with("_exps.weight") ? tensor.bytes.size() : 0;
    const std::string path = draft.write(folder / std::string(info(type).name));
    const std::vector<float> expected = run(open_on(path));
    const engine::PlanReport whole = must(engine::report_plan(open_on(path), options()));
    EXPECT_EQ(whole.streamed_bytes, 0U);
    const auto leaving_out = [&](std::uint64_t bytes) {
      return "cpu:threads=2:memory=" + std::to_string(whole.devices[0].bytes.total() - bytes);
    };

    for (const std::uint64_t eighths : {1, 5, 8}) {
      const Model model = open_on(path, leaving_out(experts / 8 * eighths));
      const engine::PlanReport report = must(engine::report_plan(model, options()));
      EXPECT_EQ(report.streamed_bytes, experts);
      EXPECT_EQ(report.expert_cache_bytes, experts / 8 * (8 - eighths));
      EXPECT_TRUE(same_bits(run(model), expected)) << eighths;
    }
    EXPECT_EQ(
        must(engine::report_plan(open_on(path, leaving_out(experts / 2) + ",cpu"), options())).streamed_bytes,
        0U);
    EXPECT_TRUE(fails_with(Context::create(open_on(path, leaving_out(experts + 4096)), options()),
                           StatusCode::kOutOfMemory));
  }
}

/// One product with eight experts, of which the device keeps two.
class StreamedExperts : public ::testing::Test {
 protected:
  static constexpr std::int64_t kRows = 80;

  StreamedExperts() {
    GraphBuilder b;
    const Extent tokens = b.extent(16);
    const Value rows = b.input("x", x.type(), tokens);
    const Value chosen = b.input("choices", choices.type(), tokens);
    const Value experts = b.weight("experts", type);
    const Graph graph = must(b.build({b.expert_matmul(rows, experts, chosen)}));
    StorageRequest request{type, Op::kWeight, graph.uses(experts), weights};
    programs.push_back(
        must(device.compile(graph, std::array{x, choices, must(device.allocate(request))}, std::array{out})));
    request.contents = {};
    request.on_demand = {2};
    request.reread = [this](std::int64_t first, std::int64_t count) -> Result<HostBuffer> {
      if (fails && first % kRows + count == kRows) return Status(StatusCode::kIoError, "the disk failed");
      rows_read += count;
      return weights.slice(first * type.row_bytes(), count * type.row_bytes());
    };
    programs.push_back(
        must(device.compile(graph, std::array{x, choices, must(device.allocate(request))}, std::array{out})));
    must(Array(device, x).copy_from(conformance::random_tensor(x.type(), 1, random)));
  }

  /// Returns how many experts were read for tokens with these choices.
  Result<std::int64_t> reads_for(std::vector<std::int32_t> chosen) {
    const std::array live = {std::ssize(chosen)};
    chosen.resize(16);
    must(Array(device, choices).copy_from(std::as_bytes(std::span(chosen))));
    rows_read = 0;
    std::vector<float> results[2];
    for (const int which : {1, 0}) {
      Queue queue = must(device.make_queue());
      KEEL_TRY(
          queue.run(programs[which], must(device.allocate_workspace(programs[which].workspace_bytes())), live)
              .wait());
      results[which].resize(16 * kRows);
      must(Array(device, out).to_host(std::as_writable_bytes(std::span(results[which]))));
    }
    EXPECT_TRUE(same_bits(results[1], results[0]));
    EXPECT_EQ(rows_read % kRows, 0);
    return rows_read / kRows;
  }

  conformance::Random random{1};
  const Device device = must(open_device("cpu:threads=3"));
  const TensorType type{DType::kQ4_K, {8, kRows, 2048}};
  const HostBuffer weights = must(HostBuffer::copy_of(conformance::random_tensor(type, 1, random)));
  const Tensor x = must(device.allocate({{DType::kF32, {16, 1, 2048}}}));
  const Tensor choices = must(device.allocate({{DType::kI32, {16, 1}}}));
  const Tensor out = must(device.allocate({{DType::kF32, {16, 1, kRows}}}));
  std::vector<Program> programs;
  std::atomic<std::int64_t> rows_read = 0;
  bool fails = false;
};

TEST_F(StreamedExperts, APassReadsEachOnceAndTheMostUsedStay) {
  EXPECT_EQ(must(reads_for({0, 1, 2, 3, 4, 5, 6, 7, 6, 6, 3, 3, 6, 3, 6, 6})), 8);
  EXPECT_EQ(must(reads_for({3, 6})), 0);
  EXPECT_EQ(must(reads_for({1})), 1);
  EXPECT_EQ(must(reads_for({6, 3, 1})), 1);
  EXPECT_EQ(must(reads_for({1, 1, 1, 1, 1, 1, 1, 1, 1})), 1);
  EXPECT_EQ(must(reads_for({1, 6})), 0);
  EXPECT_EQ(must(reads_for({3})), 1);
}

TEST_F(StreamedExperts, AFailedReadLeavesNothingHalfFilled) {
  fails = true;
  EXPECT_TRUE(fails_with(reads_for({2, 5}), StatusCode::kIoError, {"the disk failed"}));
  fails = false;
  EXPECT_EQ(must(reads_for({5, 2})), 2);
  EXPECT_EQ(must(reads_for({5, 2})), 0);
}

}  // namespace
}  // namespace keel::test
