// Several devices, and `keel plan`.

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using PlacementTest = CliTest;

std::vector<Json> rows_of(const Json& plan, std::string_view kind) {
  std::vector<Json> rows = plan.elements();
  std::erase_if(rows, [&](const Json& row) { return row["kind"].string() != kind; });
  return rows;
}

TEST_F(PlacementTest, ASplitChangesNoLogit) {
  const std::vector<float> expected = logits("-p 0123456789 --device cpu");
  for (const std::string split : {"--device cpu,cpu -ts 1,2 -ub 3", "--device hostile -ngl 2", "--device all",
                                  "--device hostile:decline=50,cpu:threads=1"}) {
    EXPECT_EQ(logits("-p 0123456789 " + split), expected) << split;
  }
  EXPECT_TRUE(
      exits_with(keel(on_model("run -p a --device cpu,cpu -ts 1,1,1")), 1, {"3 shares for 2 devices"}));
}

TEST_F(PlacementTest, PlanListsDevicesTransfersAndFallbacks) {
  const Json plan = json_of(on_model("plan --device cpu,reference -ts 1,2 -c 100 -o json"));
  EXPECT_EQ(rows_of(plan, "context").at(0)["n_ctx"].integer(), 100);
  const Json second = rows_of(plan, "device").at(1);
  EXPECT_EQ(second["device"].string(), "reference");
  EXPECT_EQ(second["layers"].string(), "1, output");
  EXPECT_EQ(second["kv_cache"].integer(), 256 * 128) << "a whole page";
  EXPECT_EQ(rows_of(plan, "transfer").at(0)["bytes"].integer(), 256);
  EXPECT_TRUE(rows_of(plan, "fallback").empty());

  const Json declined = json_of(on_model("plan --device hostile:decline=100 -o json"));
  EXPECT_EQ(rows_of(declined, "fallback").at(0)["to"].string(), "cpu");
  EXPECT_EQ(rows_of(declined, "device").at(0)["total"].integer(), 0);

  EXPECT_TRUE(contains(output_of(on_model("plan")), "Transfers per token: none"));
  EXPECT_TRUE(output_of(on_model("plan -o csv")).starts_with("kind,n_ctx,"));
  EXPECT_TRUE(output_of(on_model("plan -o jsonl")).starts_with("{\"kind\": \"context\""));
}

TEST_F(PlacementTest, PlanShowsThePoolOfAServer) {
  const auto context = [&](const std::string& flags) {
    return rows_of(json_of(on_model("plan -c 512 -o json " + flags)), "context").at(0);
  };
  const auto extra = [&](const std::string& size) {
    return context("-np 3 --cache-ram " + size)["extra_cache"].integer().value_or(-1);
  };
  EXPECT_EQ(context("-np 3")["pool_tokens"].integer(), 3 * 512);
  EXPECT_EQ(extra("0"), 0);
  EXPECT_EQ(extra("2") - extra("1M"), 1 << 20);
  EXPECT_TRUE(exits_with(keel(on_model("plan --cache-ram 1.5")), 2, {"--cache-ram", "MiB"}));
}

TEST_F(PlacementTest, ATensorSplitIgnoresLayerCountsAlsoOnOneDevice) {
  for (const std::string devices : {"hostile", "hostile,cpu"})
    EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1 -sm tensor -ngl 1 --device " + devices)), 0,
                           {"ignoring -ngl"}));
}

TEST_F(PlacementTest, PlanPredictsATensorSplit) {
  const auto decode_seconds = [&](const std::string& options) {
    const Json plan = json_of(on_model("plan -o json -sm tensor " + options));
    EXPECT_EQ(rows_of(plan, "rank").size(), 2);
    EXPECT_EQ(rows_of(plan, "collective").at(0)["bytes"].integer(), 5 * 256);
    return 1 / rows_of(plan, "prediction").at(1)["tokens_s"].real().value_or(0);
  };
  // Five all-reduces of 256 bytes, and a gather of 1,200, of which each rank sends half.
  const double usual = decode_seconds("--device cpu,cpu --link-latency 10 --link-bandwidth 1");
  EXPECT_NEAR(decode_seconds("--ranks 2 --link-latency 110 --link-bandwidth 1") - usual, 6 * 100e-6, 1e-9);
  EXPECT_NEAR(decode_seconds("--ranks 2 --link-latency 10 --link-bandwidth 0.5") - usual, 1880 * 8e-9, 1e-9);
  EXPECT_TRUE(contains(output_of(on_model("plan --ranks 64")), "not a measurement"));
  EXPECT_TRUE(exits_with(keel(on_model("plan --ranks 2 --link-bandwidth 0")), 2, {"--link-bandwidth"}));
}

TEST_F(PlacementTest, PlanAdvisesAContextThatRunThenTakes) {
  const std::string devices = " --device cpu:memory=1M,cpu:memory=1M -ub 8";
  const Outcome refused = keel(on_model("plan -c 100000" + devices));
  ASSERT_TRUE(exits_with(refused, 1, {"out of memory", "is missing", "would fit"}));
  const std::size_t advice = refused.err.rfind("--ctx-size");
  const std::string length = refused.err.substr(advice, refused.err.find(')', advice) - advice);
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 2 " + length + devices)), 0, {"splitting the layers"}));
}

TEST_F(PlacementTest, BenchSweepsSplits) {
  const std::vector<Json> rows =
      json_of(on_model("bench -r 1 -p 4 -n 0 -o json --device cpu/hostile -ngl 1,-1 -ts 3/1,1/1")).elements();
  ASSERT_EQ(rows.size(), 4);
  EXPECT_EQ(rows[0]["devices"].string(), "cpu/hostile");
  EXPECT_EQ(rows[0]["backends"].string(), "cpu,hostile");
  EXPECT_EQ(rows[0]["split_mode"].string(), "layer");
  EXPECT_EQ(rows[0]["n_gpu_layers"].integer(), 1);
  EXPECT_EQ(rows[2]["tensor_split"].string(), "3.00/1.00");
  EXPECT_EQ(rows[3]["tensor_split"].string(), "1.00/1.00");
  EXPECT_TRUE(exits_with(keel(on_model("bench -sm layer,row")), 2, {"'row' is not supported"}));
}

TEST_F(PlacementTest, BenchPlacesTheLayersAnewForALongerContext) {
  EXPECT_TRUE(exits_with(keel(on_model("bench -r 1 -p 4,2000 -n 0 -ub 8 --device cpu:memory=800K/cpu")), 0));
}

}  // namespace
}  // namespace keel::test
