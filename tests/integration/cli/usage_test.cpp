// Help, wrong usage, and llama.cpp's flags.

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using UsageTest = CliTest;

TEST_F(UsageTest, EveryCommandHasHelpWithAnExample) {
  const std::string overview = output_of({"--help"});
  for (const std::string& command :
       words("run logits tokenize bench perplexity inspect convert devices plan")) {
    EXPECT_TRUE(contains(overview, "\n  " + command + " "));
    const std::string help = output_of({command, "--help"});
    EXPECT_TRUE(contains(help, "Example:\n  keel " + command)) << help;
    EXPECT_EQ(output_of({"help", command}), help);
  }
  EXPECT_TRUE(contains(output_of(words("run --top-p 7 -h")), "-ub, --ubatch-size N"));
  EXPECT_TRUE(output_of({"--version"}).starts_with("keel 0."));
}

TEST_F(UsageTest, AMissingOrUnknownPartIsWrongUsage) {
  EXPECT_TRUE(exits_with(keel({}), 2, {"Commands:"}));
  EXPECT_TRUE(exits_with(keel({"frobnicate"}), 2, {"frobnicate", "keel --help"}));
  EXPECT_TRUE(exits_with(keel(words("-m x")), 2, {"keel run -m"}));
  EXPECT_TRUE(exits_with(keel(words("run -p a")), 2, {"-m PATH", "keel run --help"}));
  EXPECT_TRUE(exits_with(keel(on_model("run")), 2, {"-p TEXT"}));
  EXPECT_TRUE(exits_with(keel(on_model("run", {"-p"})), 2, {"-p needs a value"}));
  EXPECT_TRUE(exits_with(keel(on_model("run -p two words")), 2, {"'words'", "quotes"}));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -f b")), 2, {"only one"}));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -hf a/b")), 2, {"not both"}));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -nope")), 2, {"unknown option -nope"}));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a --special=no")), 2, {"takes no value"}));
  EXPECT_TRUE(exits_with(keel(on_model("logits --tokens 1")), 2, {"--out"}));
  EXPECT_TRUE(exits_with(keel(on_model("logits --tokens 1", {"--out", model})), 2, {"overwrite"}));
  EXPECT_TRUE(exits_with(keel(on_model("logits", {"--out", folder / "x"})), 2, {"--tokens"}));
  EXPECT_TRUE(exits_with(keel(on_model("convert")), 2, {"--out"}));
  EXPECT_TRUE(exits_with(keel(words("inspect -hf a/b/c")), 2, {"OWNER/NAME"}));
}

TEST_F(UsageTest, ANonsensicalValueIsWrongUsage) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"run -p a",
       "-n=-3|-n=abc|-n=1.5|-n=99999999999|-n=|-t=0|-t=-4|-t=100000|-c=-1|-c=4k|-ub=0|-b=-1|--temp=nan|--"
       "temp=inf|"
       "--temp=-1|--temp=0,8|--temp=1e99|--top-p=7|--min-p=-0.1|--top-k=-9|--repeat-last-n=-2|"
       "--presence-penalty=nan|--seed=-2|--seed=99999999999999999999999|-l=5|-l=5+nan|-l=5+inf|-ngl=many|-sm="
       "diagonal|"
       "-ts=1,x|-fa=maybe|--device=|--device=warp|--device=cpu:|--device=cpu:colour=red|--device=cpu:threads="
       "0|"
       "--device=cpu:isa=z80|--device=cpu:memory=lots|--device=cpu:memory=-1"},
      {"logits --out x.npy", "--tokens=1,,2|--tokens=-1|--tokens=a|--tokens=4294967296"},
      {"bench", "-r=0|-p=-1|-p=8-4|-p=0-8*2|-p=1-9+0|-p=1-99999|-d=x|-t=0|-pg=5|-o=yaml|--device=warp"},
      {"perplexity -p a", "--chunks=0|--chunks=-2|--ctx-size=2"},
      {"convert --out x.gguf", "--type=q9_9|--byte-order=middle"}};
  for (const auto& [command, flags] : cases) {
    for (const std::string_view flag : split(flags, '|')) {
      const Outcome outcome = keel(on_model(command, {std::string(flag)}));
      EXPECT_TRUE(exits_with(outcome, 2, {flag.substr(0, flag.find('='))})) << flag;
      EXPECT_EQ(outcome.out, "") << flag;
    }
  }
  EXPECT_TRUE(exits_with(keel(on_model("run -p a --repeat-penalty 0")), 2, {"penalty"}));
  EXPECT_TRUE(exits_with(keel(on_model("bench -p 0 -n 0")), 2, {"nothing"}));
}

TEST_F(UsageTest, AValueIsNeverRewritten) {
  for (const std::string text :
       {"-hf", "--help", "--", "-ngl", "--top_k", "[a,b]", "{}", "%%", "run", "a=b", "\"a\"", " ", ""}) {
    const std::string expected = output_of(on_model("tokenize", {"-f", folder.write("text", text)}));
    EXPECT_EQ(output_of(on_model("tokenize", {"-p", text, "--no-bos"})), expected) << text;
    EXPECT_EQ(output_of(on_model("tokenize", {"--prompt=" + text, "--no-bos"})), expected) << text;
  }
}

class LlamaFlags : public CliTest {
 protected:
  Outcome run_with(std::string_view flags) const {
    return keel(on_model("run -p hello -n 8 --temp 0 --no-perf " + std::string(flags)));
  }
  const std::string expected = run_with("-t 1").out;
};

TEST_F(LlamaFlags, SomeAreHonoured) {
  ASSERT_FALSE(expected.empty());
  for (const std::string_view flags : split(
           "-dev all|-dev cpu,cpu|-dev cpu,cpu -ts 3,1|-sm layer|-sm tensor|-sm none|-ngl 0|-ngl -1|-ngl "
           "auto|"
           "-dev cpu|-dev CPU|-dev none|--device=cpu:0|-t2|-t -1|--threads 2|-c 0|--ctx_size 64|-b 2|-ub 3|"
           "--ubatch-size 3|-no-cnv|--no-conversation|--deterministic|--no-warmup|--no-display-prompt|"
           "--simple-io|-e|--no-escape|-s -1|--top_k 1|--n-predict 8|--offline|--log-disable|-ctk f16 -ctv "
           "F16|"
           "-cmoe|-ncmoe 4|-ot exps=CPU|--mirostat 0|--typical 1.0|--top-nsigma -1|-np 1|--rope-freq-base 0",
           '|')) {
    const Outcome outcome = run_with(flags);
    EXPECT_TRUE(exits_with(outcome, 0)) << flags;
    EXPECT_EQ(outcome.out, expected) << flags;
    EXPECT_EQ(trim(outcome.err), "") << flags;
  }
  EXPECT_TRUE(contains(output_of(words("run --list-devices")), "| cpu "));
  EXPECT_TRUE(contains(output_of(words("bench --list-devices")), "| cpu "));
}

TEST_F(LlamaFlags, SomeAreIgnoredWithANote) {
  for (const std::string_view flags :
       split("-ngl 99|--n-gpu-layers all|-fa|-fa on|-fa -t 1|--flash-attn "
             "auto|--jinja|--no-mmap|--mlock|"
             "-ts 3,1|-mg 0|-nkvo|-tb 4|"
             "--numa distribute|--prio -1|--poll 0|--color|-co on|--keep -1|--spec-draft-p-min 0.5|-fit off|"
             "--prompt-cache x.bin|--check-tensors|--dry-base 2|-np 2",
             '|')) {
    const Outcome outcome = run_with(flags);
    EXPECT_TRUE(exits_with(outcome, 0, {"note: ignoring", flags.substr(0, flags.find(' '))})) << flags;
    EXPECT_EQ(outcome.out, expected) << flags;
  }
}

TEST_F(LlamaFlags, TheRestAreRefusedByName) {
  for (const std::string_view flags :
       split("-sm row|-cnv|-i|-sys text|--chat-template chatml|-ctk q5_1|-ctv q4_0|--mmproj a.gguf|"
             "--mmproj a.gguf|-st|--mirostat 2|--typical 0.9|--dry-multiplier 0.8|"
             "--xtc-probability 0.5|--samplers top_k|--rope-scaling yarn|-hff a.gguf|-mu url",
             '|')) {
    EXPECT_TRUE(exits_with(run_with(flags), 2, {"not supported", flags.substr(0, flags.find(' '))})) << flags;
  }
  EXPECT_TRUE(exits_with(run_with("-dev ROCm0"), 2, {"ROCm0", "cpu"}));
  EXPECT_TRUE(exits_with(run_with("-dev RPC0"), 2, {"RPC0"}));
}

TEST_F(LlamaFlags, OtherProgramsCommandsWorkToo) {
  EXPECT_TRUE(exits_with(
      keel(on_model("bench -p 4 -n 0 -r 1 -ngl 0,99 -fa 0,1 -mmp 0 -ctk f16 -ts 3/1 -nkvo 0 -nopo 1")), 0,
      {"-mmp"}));
  EXPECT_TRUE(exits_with(keel(on_model("perplexity -p 0123456789 -c 4 -b 512 -s 1 -ngl 99")), 0, {"--seed"}));
  EXPECT_TRUE(exits_with(keel(on_model("perplexity -p a --kl-divergence")), 2, {"--kl-divergence"}));
  EXPECT_EQ(output_of(on_model("tokenize -p AB --ids --log-disable -t 2")), "[65, 66]\n");
}

}  // namespace
}  // namespace keel::test
