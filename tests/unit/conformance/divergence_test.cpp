#include "conformance/divergence.h"

#include <algorithm>

#include "broken_device.h"
#include "conformance/random_graph.h"
#include "keel/backends/devices.h"
#include "models/model.h"
#include "models/open.h"
#include "support/model_generator.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"
#include "tensor/codecs.h"

namespace keel::test {
namespace {

class Divergence : public testing::Test {
 protected:
  conformance::Comparison compare(const Device& device) const { return compare(model, graph, device); }

  static conformance::Comparison compare(const models::Model& subject, const Graph& pass,
                                         const Device& device) {
    const std::map<std::string, std::vector<std::int32_t>> inputs = {
        {"tokens", {5, 9}}, {"positions", {0, 1}},    {"page_table", {0}},
        {"slots", {0, 1}},  {"ranges", {0, 1, 0, 2}}, {"output_rows", {1}}};
    const exec::WeightSource source = [&](const Node& node) -> Result<HostBuffer> {
      if (node.op == Op::kInput) return HostBuffer::copy_of(std::as_bytes(std::span(inputs.at(node.name))));
      return node.op == Op::kWeight ? subject.weight(node) : HostBuffer();
    };
    return must(conformance::find_divergence(pass, source, device));
  }

  const TempDir folder;
  const models::Model model =
      must(models::Model::create(must(models::open_model(write_model(folder / "m.gguf")))));
  const Graph graph = must(model.graph({{{2, 1, 1, 1}}, 2}));
};

TEST_F(Divergence, NoneOnASoundDevice) {
  const conformance::Comparison result = compare(must(open_broken(Fault::kNone)));
  EXPECT_FALSE(result.divergence);
  EXPECT_GT(result.agreed, 30U);
  EXPECT_EQ(result.declined, 0U);
  EXPECT_TRUE(result.fallbacks.empty());
  EXPECT_EQ(result.states.size(), 4U);
}

TEST_F(Divergence, NoneOnTheCpuWhereAColumnOfASixteenBitWeightStandsOut) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    ModelDraft draft = generate_model({.type = dtype, .hidden_size = 256});
    ModelDraft::Tensor& gate = draft.tensor("blk.0.ffn_gate.weight");
    std::vector<float> values(static_cast<std::size_t>(gate.type.shape.element_count()));
    dequantize(dtype, gate.bytes.data(), values);
    for (std::size_t i = 0; i < values.size(); i += 256) values[i] *= 64;
    quantize(dtype, values, gate.bytes.data());
    const models::Model uneven =
        must(models::Model::create(must(models::open_model(draft.write(folder / "uneven.gguf")))));
    EXPECT_FALSE(
        compare(uneven, must(uneven.graph({{{2, 1, 1, 1}}, 2})), must(open_device("cpu"))).divergence);
  }
}

TEST_F(Divergence, ListsWhatFallsBack) {
  const conformance::Comparison result = compare(must(open_broken(Fault::kOnlyF32MatMul)));
  EXPECT_FALSE(result.divergence);
  EXPECT_EQ(result.agreed, 15U);  // Seven in each layer, and the logits.
  EXPECT_EQ(result.fallbacks.size(), result.declined);
  for (const Value value : result.fallbacks) EXPECT_NE(graph[value].op, Op::kMatMul);
}

TEST_F(Divergence, NamesTheFirstWrongOpWithItsTensors) {
  const conformance::Comparison result = compare(must(open_broken(Fault::kWrongRope)));
  ASSERT_TRUE(result.divergence);
  EXPECT_EQ(graph[result.divergence->value].name, "blk.0.q_rope");
  EXPECT_TRUE(result.divergence->alone);
  EXPECT_EQ(result.divergence->operands.size(), 3U);
  EXPECT_NEAR(values_of(result.divergence->actual)[1], values_of(result.divergence->expected)[1] + 1, 1e-4);
}

TEST_F(Divergence, NamesAnOpThatIsWrongOnlyAmongOthers) {
  const conformance::Comparison result = compare(must(open_broken(Fault::kWrongFusedGate)));
  ASSERT_TRUE(result.divergence);
  EXPECT_EQ(graph[result.divergence->value].name, "blk.0.ffn_act");
  EXPECT_FALSE(result.divergence->alone);
}

TEST(DivergenceOfSeveralResults, NamesTheOneThatIsWrong) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const conformance::Scenario scenario = must(conformance::random_recurrent_graph(seed).scenario());
    const Graph& graph = scenario.graph;
    if (scenario.live[0] != graph.capacities()[0])
      continue;  // The tracer runs every row, so none may be poisoned.
    const exec::WeightSource source = [&](const Node& node) {
      const auto parameter =
          std::ranges::find(graph.parameters(), node.name, [&](Value value) { return graph[value].name; });
      return HostBuffer::copy_of(scenario.parameters.at(parameter - graph.parameters().begin()));
    };
    const auto compare = [&](Fault fault) {
      return must(conformance::find_divergence(graph, source, must(open_broken(fault))));
    };
    EXPECT_FALSE(compare(Fault::kNone).divergence);
    const conformance::Comparison result = compare(Fault::kWrongRecurrentState);
    ASSERT_TRUE(result.divergence);
    EXPECT_EQ(graph[result.divergence->value].op, Op::kResult);
    return;
  }
  FAIL() << "no graph was without spare rows";
}

}  // namespace
}  // namespace keel::test
