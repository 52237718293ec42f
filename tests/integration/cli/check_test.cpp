#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using CheckTest = CliTest;

std::int64_t count(const std::string& json, std::string_view key) {
  const std::string label = "\"" + std::string(key) + "\": ";
  const std::size_t at = json.find(label);
  return at == std::string::npos ? -1 : std::stoll(json.substr(at + label.size()));
}

TEST_F(CheckTest, PrintsOneObjectWithTheCounts) {
  const std::string out = output_of(words("check --device hostile:decline=50 --filter cast/ -o json"));
  EXPECT_TRUE(is_ok(Json::parse(out, "the output")));
  EXPECT_TRUE(out.starts_with('{'));
  EXPECT_GT(count(out, "passed"), 20);
  EXPECT_EQ(count(out, "failed"), 0);
  EXPECT_GT(count(out, "unsupported"), 20);
}

TEST_F(CheckTest, FailsIfAnyCaseFailsOrNonePasses) {
  const Outcome failed =
      keel(words("check --device hostile:fail_command=1:decline=0 --filter scale/F32/ -o json"));
  EXPECT_TRUE(exits_with(failed, 1, {"failed: scale/F32/1/plain", "command 1 failed"}));
  EXPECT_EQ(count(failed.out, "failed"), 1);
  EXPECT_TRUE(exits_with(keel(words("check --device cpu --filter nonesuch")), 1, {"no case passed"}));
  EXPECT_TRUE(
      exits_with(keel(words("check --device hostile:decline=100 --filter rope/")), 1, {"declined all"}));
  EXPECT_TRUE(exits_with(keel(words("check --device cpu:4")), 1, {"no device 4"}));
}

TEST_F(CheckTest, ExchangesWithAPeer) {
  const std::string out =
      output_of(words("check --device cpu --peer hostile:seed=9 --filter seed=9 --in-process -o json"));
  EXPECT_EQ(count(out, "passed"), 7);
}

TEST_F(CheckTest, WrongUsage) {
  EXPECT_TRUE(exits_with(keel({"check"}), 2, {"--device"}));
  EXPECT_TRUE(exits_with(keel(words("check --device warp")), 2, {"unknown device 'warp'"}));
  EXPECT_TRUE(exits_with(keel(words("check --device cpu --peer warp")), 2, {"unknown device 'warp'"}));
  EXPECT_TRUE(exits_with(keel(words("check --device cpu,hostile")), 2, {"--peer"}));
  EXPECT_TRUE(exits_with(keel(words("check --device cpu --dump here")), 2, {"need a model"}));
  EXPECT_TRUE(exits_with(keel(on_model("check --device cpu --bench")), 2, {"--bench"}));
}

TEST_F(CheckTest, RunsAModelBesideTheReferenceAndListsFallbacks) {
  const std::string plain = output_of(on_model("check --device cpu -o json"));
  EXPECT_GT(count(plain, "passed"), 60);
  EXPECT_TRUE(contains(plain, "\"fallbacks\": []")) << plain;
  const std::string mixed = output_of(on_model("check --device hostile:decline=50 -p Hi"));
  EXPECT_TRUE(contains(mixed, "These ops fall back to the CPU:\n- ")) << mixed;
  EXPECT_TRUE(
      exits_with(keel(on_model("check --device cpu", {"-p", std::string(300, '!')})), 1, {"at most 64"}));
}

// The squares in the first norm overflow F32, but not the reference's doubles.
TEST_F(CheckTest, DumpsTheTensorsOfTheOpThatDiverges) {
  ModelDraft fragile = draft;
  fragile.fill("token_embd.weight", {300, 64}, 1e30F);
  const Outcome outcome = keel(words("check --device cpu -o json -m",
                                     {fragile.write(folder / "fragile.gguf"), "--dump", folder / "a/b"}));
  EXPECT_TRUE(exits_with(outcome, 1, {"diverges", "blk.0.attn_norm", "operand1.npy is F32[64]"}));
  EXPECT_EQ(count(outcome.out, "failed"), 1);
  for (const char* name : {"expected", "actual", "operand0", "operand1"})
    EXPECT_TRUE(contents_of(folder / "a/b/" + name + ".npy").starts_with("\x93NUMPY")) << name;
  EXPECT_NE(contents_of(folder / "a/b/expected.npy"), contents_of(folder / "a/b/actual.npy"));
}

TEST_F(CheckTest, BenchTimesOpsAgainstMeasuredCeilings) {
  const Outcome outcome = keel(words("check --device cpu --bench --filter scale/ -o jsonl"));
  EXPECT_TRUE(exits_with(outcome, 0, {"Bandwidth ceiling", "Arithmetic ceiling"}));
  EXPECT_TRUE(contains(outcome.out, "\"ceiling\": \"bandwidth\"")) << outcome.out;
  EXPECT_GE(count(outcome.out, "percent_of_ceiling"), 0);
  EXPECT_LE(count(outcome.out, "percent_of_ceiling"), 100);
  EXPECT_TRUE(exits_with(keel(words("check --device cpu --bench --filter nonesuch")), 1, {"filter"}));
}

}  // namespace
}  // namespace keel::test
