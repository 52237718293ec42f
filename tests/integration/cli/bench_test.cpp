#include <cmath>

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using BenchTest = CliTest;

std::string column(const std::vector<Json>& rows, std::string_view key) {
  std::vector<std::string> cells;
  cells.reserve(rows.size());
  for (const Json& row : rows) cells.push_back(row[key].excerpt());
  return join(cells, " ");
}

TEST_F(BenchTest, HasLlamaBenchsFieldsAndStatistics) {
  const Json row = json_of(on_model("bench -p 6 -n 0 -t 1 -r 3 -o json")).elements().at(0);
  for (const std::string& key :
       words("build_commit build_number cpu_info gpu_info backends model_filename model_type "
             "model_size model_n_params n_batch n_ubatch n_threads type_k type_v n_gpu_layers "
             "flash_attn n_prompt n_gen n_depth test_time avg_ns stddev_ns")) {
    EXPECT_FALSE(row[key].is_null()) << key;
  }
  EXPECT_TRUE(row["error"].is_null());
  std::vector<double> rates;
  for (const Json& time : row["samples_ns"].elements()) rates.push_back(6e9 / time.real().value());
  ASSERT_EQ(rates.size(), 3);
  const double mean = (rates[0] + rates[1] + rates[2]) / 3;
  EXPECT_DOUBLE_EQ(row["samples_ts"].elements().at(2).real().value(), rates[2]);
  EXPECT_DOUBLE_EQ(row["avg_ts"].real().value(), mean);
  EXPECT_NEAR(row["stddev_ts"].real().value(),
              std::hypot(rates[0] - mean, rates[1] - mean, rates[2] - mean) / std::sqrt(2), mean * 1e-9);
}

TEST_F(BenchTest, ListsAndRangesSweep) {
  std::vector<Json> rows = json_of(on_model("bench -r 1 -o json -p 2-8*2 -n 0 -n 1-4+3 -pg 3,2")).elements();
  EXPECT_EQ(column(rows, "n_prompt"), "2 4 8 0 0 3");
  EXPECT_EQ(column(rows, "n_gen"), "0 0 0 1 4 2");
  rows =
      json_of(on_model("bench -r 2 -o json -p 0 -n 2 -d 0,5 -t 1-2 --device cpu,cpu:threads=3")).elements();
  EXPECT_EQ(column(rows, "n_depth"), "0 5 0 5 0 5 0 5");
  EXPECT_EQ(column(rows, "n_threads"), "1 1 2 2 3 3 3 3");
  const std::string table = output_of(on_model("bench -r 1 -p 9 -n 0 -pg 1,1 -d 3 -b 4 -ub 2"));
  for (const char* part : {"n_ubatch", " pp9 @ d3 |", " pp1+tg1 @ d3 |", " ± 0.00 |"})
    EXPECT_TRUE(contains(table, part)) << table;
}

TEST_F(BenchTest, CountsTheTokensOfAllSequences) {
  const Json row = json_of(on_model("bench -r 1 -o json -p 0 -n 2 -d 3 -npl 5")).elements().at(0);
  EXPECT_EQ(row["n_parallel"].integer(), 5);
  EXPECT_DOUBLE_EQ(row["avg_ts"].real().value(), 10e9 / row["samples_ns"].elements().at(0).real().value());
  EXPECT_TRUE(contains(output_of(on_model("bench -r 1 -p 3 -n 0 -npl 2")), " pp3 x2 |"));
}

TEST_F(BenchTest, ComparesSpeculationWithPlainDecodingOnAPrompt) {
  const std::string prompt = folder.write("prompt.txt", "A B C\n");
  const Json row = json_of(on_model("bench -r 2 -n 9 -o json --spec-type draft-simple --spec-draft-n-max 3 "
                                    "--no-spec-adaptive -f",
                                    {prompt, "-md", model}))
                       .elements()
                       .at(0);
  EXPECT_EQ(row["n_prompt"].integer(), 5);
  EXPECT_EQ(row["n_gen"].integer(), 9);
  EXPECT_EQ(row["draft_n"].integer(), 6);
  EXPECT_EQ(row["draft_n_accepted"].integer(), 6);
  EXPECT_EQ(row["same_text"].excerpt(), "true");
  EXPECT_GT(row["speculative_ts"].real(), 0);
}

TEST_F(BenchTest, SweepsCacheTypes) {
  const std::string wide = write_model(folder / "wide.gguf", {.head_size = 32});
  const std::vector<Json> rows =
      json_of(words("bench -r 1 -o json -p 0 -n 2 -ctk f16,q8_0 -ctv q8_0", {"-m", wide})).elements();
  EXPECT_EQ(column(rows, "type_k"), R"("f16" "q8_0")");
  EXPECT_EQ(column(rows, "type_v"), R"("q8_0" "q8_0")");
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1 -ctv q8_0")), 1, {"multiple of 32", "F16"}));
}

TEST_F(BenchTest, EveryRowThatCanRunDoes) {
  const Outcome outcome = keel(words("bench -r 1 -n 0 -p 100000,4 -o json --device warp,cpu:memory=4M",
                                     {"-m", folder.write("empty.gguf", "") + "," + model}));
  EXPECT_TRUE(exits_with(outcome, 1, {"7 of 8 tests failed"}));
  const std::vector<Json> rows = must(Json::parse(outcome.out, "the output")).elements();
  ASSERT_EQ(rows.size(), 8);
  EXPECT_TRUE(contains(rows[2]["error"].string().value(), "is empty"));
  EXPECT_TRUE(contains(rows[4]["error"].string().value(), "warp"));
  EXPECT_TRUE(contains(rows[6]["error"].string().value(), "out of memory"));
  EXPECT_TRUE(rows[6]["avg_ts"].is_null());
  EXPECT_TRUE(rows[7]["error"].is_null());
  EXPECT_GT(rows[7]["avg_ts"].real(), 0);
}

TEST_F(BenchTest, ComparesWithTheClosestEarlierRow) {
  const std::vector<std::string> old = {
      R"({"model_filename": "C:\\models\\model.gguf", "n_prompt": 4, "n_gen": 0, "n_threads": 1, "avg_ts": 50})",
      R"({"model_filename": "model.gguf", "n_prompt": 4, "n_gen": 0, "n_threads": 8, "avg_ts": 400.0})",
      R"({"model_filename": "model.gguf", "n_prompt": 0, "n_gen": 2, "error": "out of memory"})",
      R"({"model_filename": "other.gguf", "n_prompt": 0, "n_gen": 2, "n_threads": 1, "avg_ts": 7})"};
  for (const std::string& text : {"[" + join(old, ",") + "]", "\xEF\xBB\xBF" + join(old, "\r\n") + "\r\n"}) {
    const std::vector<Json> rows =
        json_of(on_model("bench -r 1 -t 1 -p 4 -n 2 -o json", {"--compare", folder.write("old.json", text)}))
            .elements();
    EXPECT_DOUBLE_EQ(rows.at(0)["speedup"].real().value(), rows[0]["avg_ts"].real().value() / 50);
    EXPECT_TRUE(rows.at(1)["speedup"].is_null());
  }
  folder.write("old.json", output_of(on_model("bench -r 1 -p 4 -n 0 -o json")));
  EXPECT_TRUE(
      contains(output_of(on_model("bench -r 1 -p 4 -n 0", {"--compare", folder / "old.json"})), "x |\n"));
}

TEST_F(BenchTest, RefusesAnUnreadableComparisonBeforeRunning) {
  for (const std::string text : {"", "| model |", "[{\"avg_ts\": 1", "[1]", "{\"avg_ts\": 0}",
                                 R"({"avg_ts": 1, "model_filename": "a", "n_gen": "2"})"}) {
    const Outcome outcome = keel(on_model("bench", {"--compare", folder.write("old.json", text)}));
    EXPECT_TRUE(exits_with(outcome, 1, {"old.json"})) << text;
    EXPECT_EQ(outcome.out, "");
  }
}

}  // namespace
}  // namespace keel::test
