// What each command prints and writes.

#include <algorithm>
#include <cmath>

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using namespace std::string_literals;

using RunTest = CliTest;

/// Options that leave only the capital letters, which are one token each.
std::string only_capitals() {
  std::string options;
  for (char letter = 'A'; letter <= 'Z'; ++letter) options += " -l " + std::to_string(int{letter}) + "+100";
  return options;
}

TEST_F(RunTest, GreedyTextFollowsTheLogits) {
  const Outcome outcome = keel(on_model("run -p KEEL -n 12 --temp 0" + only_capitals()));
  ASSERT_TRUE(exits_with(outcome, 0, {"prompt: 4 tokens", "generated: 12 tokens", "tokens/s"}));
  ASSERT_EQ(outcome.out.size(), 12);
  const std::vector<float> rows = logits("-p KEEL" + outcome.out);
  for (std::size_t i = 0; i < 12; ++i) {
    const float* row = &rows[(3 + i) * kVocabulary];
    EXPECT_EQ(std::max_element(row + 'A', row + 'Z' + 1) - row, outcome.out[i]);
  }
}

TEST_F(RunTest, ASeedRepeatsARun) {
  const auto text = [&](const std::string& options) {
    return output_of(on_model("run -p a -n 30 --ignore-eos " + options));
  };
  const std::string first = text("--seed 5");
  EXPECT_EQ(text("-s 5 -t 3 -ub 1"), first);
  EXPECT_NE(text("--seed 6"), first);
  const std::string greedy = text("--temp 0");
  for (const std::string narrow : {"--top-k 1", "--top-p 0", "--min-p 1"})
    EXPECT_EQ(text(narrow), greedy) << narrow;

  draft.metadata.set("general.sampling.top_k", 1);
  draft.write(model);
  EXPECT_EQ(text("--seed 5"), greedy);
  EXPECT_EQ(text("--seed 5 --top-k 40"), first);
}

TEST_F(RunTest, PenaltiesSeeThePromptAndTheOutput) {
  const std::string text =
      output_of(on_model("run -p ABC -n 23 --temp 0 --presence-penalty 50" + only_capitals()));
  std::string sorted = text;
  std::sort(sorted.begin(), sorted.end());
  EXPECT_EQ(sorted, "DEFGHIJKLMNOPQRSTUVWXYZ");
}

TEST_F(RunTest, StopsWhereItShould) {
  EXPECT_EQ(output_of(on_model("run -p a -n 0")), "");
  EXPECT_EQ(output_of(on_model("run -p a -l 299+100")), "");
  EXPECT_EQ(output_of(on_model("run -p a -l 299+100 --special --display-prompt")), "a<|eos|>");
  EXPECT_EQ(output_of(on_model("run -p a -n 3 -l 299+200 -l 65+100 --ignore-eos")), "AAA");
  EXPECT_EQ(output_of(on_model("run -p a -l 10+100 -r \\n\\n")), "\n\n");
  const Outcome full = keel(on_model("run -p 123 -c 8 -l 65+100"));
  EXPECT_TRUE(exits_with(full, 0, {"context of 8 tokens is full"}));
  EXPECT_EQ(full.out, "AAAAAA");
}

TEST_F(RunTest, PrintsOnlyValidUtf8) {
  EXPECT_EQ(output_of(on_model("run -p a -n 2 -l 195+100")), "\uFFFD\uFFFD");
  EXPECT_EQ(output_of(on_model("run -p a -n 2 --temp 0 -l 195+200 -l 169+100 --presence-penalty 150")), "é");
}

TEST_F(RunTest, ShrinksAnUnsetContextAndSaysSo) {
  write_model(model, {.context_length = 1 << 20});
  EXPECT_TRUE(
      exits_with(keel(on_model("run -p a -n 2 --device cpu:memory=8M")), 0, {"shrinking", "1048576"}));
}

using PromptTest = CliTest;

TEST_F(PromptTest, FilesAsPeopleSaveThemGiveTheSameLogits) {
  const std::vector<float> expected = logits("--tokens 65,10,66");
  EXPECT_EQ(logits("-p A\\nB"), expected);
  for (const std::string& bytes :
       {"A\nB"s, "A\nB\n"s, "\xEF\xBB\xBF\x41\r\nB\r\n"s, "\xFF\xFE\x41\0\r\0\n\0B\0"s}) {
    EXPECT_EQ(logits("-f=" + folder.write("prompt.txt", bytes)), expected);
  }
  EXPECT_EQ(logits("-f=" + folder.write("prompt.txt", "A\n\n")), logits("--tokens 65,10"));
  EXPECT_EQ(logits("-bf=" + folder.write("prompt.txt", "A\r\n")), logits("--tokens [65,13,10]"));
}

TEST_F(PromptTest, EscapesAreExpandedInArgumentsOnly) {
  EXPECT_EQ(output_of(on_model(R"(tokenize -p \t\\N\x41\"\Q\x4\)")),
            "[9, 92, 78, 65, 34, 92, 81, 92, 120, 52, 92]\n");
  EXPECT_EQ(output_of(on_model(R"(tokenize -p \n --no-escape)")), "[92, 110]\n");
  const std::string file = folder.write("text", "\\n\r\n");
  EXPECT_EQ(output_of(on_model("tokenize", {"-f", file})), "[92, 110, 13, 10]\n");
  EXPECT_EQ(output_of(on_model("tokenize -e", {"-f", file})), "[10, 13, 10]\n");
}

using TokenizeTest = CliTest;

TEST_F(TokenizeTest, NeedsOnlyAVocabulary) {
  draft.tensors.clear();
  draft.metadata.set("tokenizer.ggml.add_bos_token", true);
  draft.write(model);
  EXPECT_EQ(output_of(on_model("tokenize -p A<|eos|>")), "[298, 65, 299]\n");
  EXPECT_EQ(output_of(on_model("tokenize -p A<|eos|> --no-bos")), "[65, 299]\n");
  EXPECT_TRUE(
      output_of(on_model("tokenize -p A<|eos|> --no-parse-special")).starts_with("[298, 65, 60, 124, "));
}

TEST_F(TokenizeTest, TakesAMegabyteOfOneByte) {
  for (const auto& [byte, count] : {std::pair{'e', 1 << 19}, {' ', 1 << 20}}) {
    const std::string file = folder.write("text", std::string(1 << 20, byte));
    const std::string ids = output_of(on_model("tokenize", {"-f", file}));
    EXPECT_EQ(std::count(ids.begin(), ids.end(), ',') + 1, count);
  }
  EXPECT_TRUE(
      exits_with(keel(on_model("tokenize", {"-bf", folder.write("text", std::string(1 << 18, '\xFF'))})), 0));
}

using LogitsTest = CliTest;

TEST_F(LogitsTest, WritesOneRowPerPositionWhateverTheSettings) {
  const std::string prompt = "-p " + std::string(150, '7');
  const std::vector<float> expected = logits(prompt);
  EXPECT_EQ(expected.size(), 150 * kVocabulary);
  EXPECT_TRUE(contains(contents_of(folder / "logits.npy"), "(150, 300)"));
  EXPECT_EQ(logits(prompt + " -ub 7 -t 3 -c 200 --deterministic"), expected);
}

using PerplexityTest = CliTest;

TEST_F(PerplexityTest, ScoresTheSecondHalfOfEachChunk) {
  const std::string text = "THE QUICK BROWN FOX JUMPS OVER 13 DOGS";  // A token per byte.
  const std::string file = folder.write("text", text + "\n");
  for (const bool adds_bos : {false, true}) {
    draft.metadata.set("tokenizer.ggml.add_bos_token", adds_bos);
    draft.write(model);
    std::vector<int> tokens(text.begin(), text.end());
    if (adds_bos) tokens.insert(tokens.begin(), 298);

    double sum = 0;
    double squares = 0;
    for (const std::size_t start : {0, 11, 22}) {
      std::string ids = std::to_string(adds_bos ? 298 : tokens[start]);
      for (std::size_t i = 1; i < 11; ++i) ids += "," + std::to_string(tokens[start + i]);
      const std::vector<float> rows = logits("--tokens " + ids);
      for (std::size_t position = 5; position <= 9; ++position) {
        double total = 0;
        for (std::size_t id = 0; id < kVocabulary; ++id)
          total += std::exp(double{rows[position * kVocabulary + id]});
        const double surprise = std::log(total) - rows[position * kVocabulary + tokens[start + position + 1]];
        sum += surprise;
        squares += surprise * surprise;
      }
    }
    const double expected = std::exp(sum / 15);
    const Json result = json_of(on_model("perplexity -c 11 -o json", {"-f", file}));
    EXPECT_EQ(result["scored_tokens"].integer(), 15);
    EXPECT_NEAR(result["perplexity"].real().value(), expected, expected * 1e-6);
    EXPECT_NEAR(result["uncertainty"].real().value(),
                expected * std::sqrt((squares / 15 - sum * sum / 225) / 14), expected * 1e-6);
  }
  EXPECT_EQ(json_of(on_model("perplexity -c 11 --chunks 1 -o json", {"-f", file}))["scored_tokens"].integer(),
            5);
  EXPECT_TRUE(exits_with(keel(on_model("perplexity -c 20", {"-f", file})), 1, {"39 tokens", "at least 40"}));
}

using ConvertTest = CliTest;

TEST_F(ConvertTest, KeepsTheLogits) {
  const std::vector<float> expected = logits("--tokens 5,9,2");
  const std::string source = write_hf_model(folder / "hf", {.tied = false});
  output_of(words("convert --byte-order big", {"-m", source, "--out", model}));
  EXPECT_EQ(contents_of(model).substr(4, 4), "\0\0\0\3"s);
  EXPECT_EQ(logits("--tokens 5,9,2"), expected);

  output_of(on_model("convert --type Q8_0", {"--out", folder / "converted.gguf"}));
  const std::string quantized = write_model(folder / "q8.gguf", {.type = DType::kQ8_0, .tied = false});
  EXPECT_EQ(logits("--tokens 5,9,2", {"-m", folder / "converted.gguf"}),
            logits("--tokens 5,9,2", {"-m", quantized}));
}

using InspectTest = CliTest;

TEST_F(InspectTest, ListsAFileThatCannotRun) {
  draft.metadata.set("general.type", "adapter");
  draft.metadata.set("adapter.type", "lora");
  draft.write(model);
  const std::string table = output_of(on_model("inspect"));
  for (const char* part : {"| adapter.type ", "| string[300] ", "| blk.1.ffn_down.weight ", "| [64, 96] "}) {
    EXPECT_TRUE(contains(table, part)) << part;
  }
  const std::vector<Json> rows = json_of(on_model("inspect -o json --full")).elements();
  ASSERT_EQ(rows.size(), draft.metadata.entries().size() + draft.tensors.size());
  EXPECT_EQ(rows.back()["bytes"].integer(), 64 * 96 * 4);
  EXPECT_TRUE(std::any_of(rows.begin(), rows.end(),
                          [](const Json& row) { return row["value"].elements().size() == 300; }));
}

TEST_F(InspectTest, TextStaysTextInEveryFormat) {
  ModelDraft odd;
  odd.metadata.set("a", "=1+2,\"|\\\n\x1B\xFF<é");
  odd.metadata.set("b", -0.1F);
  odd.metadata.set("c", std::nan(""));
  odd.metadata.set("d", std::vector<std::string>{"|\"", "\n"});
  odd.write(model);
  EXPECT_EQ(output_of(on_model("inspect -o jsonl")),
            R"({"kind": "metadata", "name": "a", "type": "string", "value": "=1+2,\"|\\\n\u001b�<é"}
{"kind": "metadata", "name": "b", "type": "f32", "value": -0.1}
{"kind": "metadata", "name": "c", "type": "f64", "value": "nan"}
{"kind": "metadata", "name": "d", "type": "string", "shape": [2], "value": ["|\"", "\n"]}
)");
  EXPECT_EQ(output_of(on_model("inspect -o csv")),
            "kind,name,type,shape,bytes,value\n"
            "\"metadata\",\"a\",\"string\",,,\"'=1+2,\"\"|\\\n\\u001b�<é\"\n"
            R"("metadata","b","f32",,,-0.1
"metadata","c","f64",,,"nan"
"metadata","d","string","[2]",,"[""|\"""", ""\n""]"
)");
  EXPECT_TRUE(output_of(on_model("inspect")).ends_with(R"(
| key | type      | value                  |
| --- | --------- | ---------------------- |
| a   | string    | =1+2,"\|\\\n\u001b�\<é |
| b   | f32       | -0.1                   |
| c   | f64       | nan                    |
| d   | string[2] | ["\|\"", "\n"]         |
)"));
}

TEST(Devices, ListsTheCpuFirst) {
  const Json cpu = json_of(words("devices -o json")).elements().at(0);
  EXPECT_EQ(cpu["name"].string(), "cpu");
  EXPECT_GT(cpu["memory_total"].integer(), 0);
  EXPECT_TRUE(contains(cpu["abilities"].string().value(), "isa="));
}

}  // namespace
}  // namespace keel::test
