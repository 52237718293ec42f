// Nothing is lost, misread or passed over in silence.

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Safety = CliTest;

TEST_F(Safety, NoOutputReplacesAnInput) {
  const std::string prompt = folder.write("prompt.txt", "a");
  const std::vector<std::string> shards = draft.write_shards(folder / "m", 2);
  const std::string saved = write_hf_model(folder / "saved");
  const std::string blob = folder.write("models--a--b/blobs/12", "weights");
  fs::create_symlink(model, folder / "link");
  const std::pair<Arguments, std::string> cases[] = {
      {on_model("convert --type q4_0 --out"), model},
      {on_model("convert --out"), folder / "link"},
      {on_model("run -p a -n 1 --trace"), folder / "./model.gguf"},
      {on_model("logits -f", {prompt, "--out"}), prompt},
      {on_model("run -f absent --trace"), model},
      {{"bench", "-m", saved + "," + model, "--trace"}, model},
      {{"bench", "-m", model, "--compare", prompt, "--trace"}, prompt},
      {{"convert", "-m", shards[0], "--out"}, shards[1]},
      {{"convert", "-m", saved, "--out"}, saved + "/model.safetensors"},
      {{"logits", "-m", saved, "-p", "a", "--out"}, saved + "/tokenizer.json"},
      {{"convert", "-hf", "a/b", "--out"}, blob},
      {on_model("logits -p a --out", {blob + ".npy", "--trace"}),
       folder.write("models--a--b/blobs/12.npy", "old")}};
  for (auto [arguments, output] : cases) {
    const std::string before = contents_of(output);
    arguments.push_back(output);
    EXPECT_TRUE(exits_with(keel(arguments), 2, {"would overwrite"})) << output;
    EXPECT_EQ(contents_of(output), before);
  }
  EXPECT_TRUE(exits_with(keel(on_model("logits -f - --out", {prompt}), {.input_path = prompt}), 2,
                         {"standard input"}));
  for (int time = 0; time < 2; ++time)
    EXPECT_TRUE(exits_with(keel({"convert", "-m", saved, "--out", saved + "/m.gguf"}), 0));
}

TEST_F(Safety, TextThatIsNotUtf8IsRefusedWithItsLine) {
  const std::string file = folder.write("latin.txt", "Hello\nGr\xFC\xDF\n");
  for (const char* command :
       {"run -n 1 -f", "tokenize -f", "perplexity -f", "chat -sysf", "chat --chat-template-file"})
    EXPECT_TRUE(exits_with(keel(on_model(command, {file})), 1, {"latin.txt", "line 2", "UTF-8"})) << command;
  EXPECT_TRUE(exits_with(keel(on_model("run -n 1 -p K\xF6ln")), 1, {"UTF-8"}));
  EXPECT_TRUE(contains(output_of(on_model("tokenize -bf", {file})), "252, 223"));
}

TEST_F(Safety, AModelsTextCannotSteerTheTerminal) {
  const std::string hostile = "x\x1B[2J\u009B\u202E\u202C\x9B";
  const auto is_tame = [](const std::string& text) {
    return !contains(text, "\x1B") && !contains(text, "\x9B") && !contains(text, "\u202C") &&
           contains(text, "[2J");
  };
  draft.metadata.set("general.architecture", hostile);
  const std::string path = draft.write(folder / (hostile + ".gguf"));
  for (const char* format : {"csv", "md", "json"})
    EXPECT_TRUE(is_tame(output_of({"inspect", "-m", path, "-o", format}))) << format;
  EXPECT_TRUE(is_tame(keel({"run", "-m", path, "-p", "a"}).err));
}

TEST_F(Safety, RunSaysWhenTheModelEndsAtOnce) {
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -l 299+100")), 0, {"at once", "keel chat"}));
  EXPECT_FALSE(contains(keel(on_model("run -p a -n 2 -l 65+100")).err, "at once"));
}

TEST_F(Safety, AnOverrideNamesWhatAFileLeavesOut) {
  const std::string expected = output_of(on_model("tokenize -p ab12"));
  const std::string name(must(draft.metadata.string("tokenizer.ggml.pre")));
  draft.metadata.erase("tokenizer.ggml.pre");
  draft.write(model);
  EXPECT_TRUE(
      exits_with(keel(on_model("run -p a")), 1, {"pre-tokenizer", "--override-kv tokenizer.ggml.pre=str:"}));
  const std::string mended = folder / "mended.gguf";
  output_of(on_model("convert --override-kv tokenizer.ggml.pre=str:" + name, {"--out", mended}));
  EXPECT_EQ(output_of({"tokenize", "-m", mended, "-p", "ab12"}), expected);
  EXPECT_TRUE(exits_with(keel(on_model("run -p a --override-kv a=int:x")), 2, {"KEY=TYPE:VALUE"}));
}

TEST_F(Safety, LlamaCppsVariablesStandForTheirOptions) {
  const auto with = [&](const char* name, const char* value,
                        std::string_view line = "run -p a -n 3 -l 65+100") {
    return keel(on_model(line), {.environment = {{name, value}}});
  };
  EXPECT_EQ(with("LLAMA_ARG_N_PREDICT", "2", "run -p a -l 65+100").out, "AA");
  EXPECT_EQ(with("LLAMA_ARG_N_PREDICT", "2").out, "AAA");
  EXPECT_EQ(with("LLAMA_ARG_HF_REPO", "a/b").out, "AAA");
  EXPECT_EQ(keel(words("run -p a -n 1 -l 65+100"), {.environment = {{"LLAMA_ARG_MODEL", model}}}).out, "A");
  EXPECT_TRUE(exits_with(with("LLAMA_ARG_ROPE_SCALE", "4"), 2, {"LLAMA_ARG_ROPE_SCALE", "not supported"}));
  EXPECT_TRUE(exits_with(with("LLAMA_ARG_ROPE_SCALING_TYPE", "yarn"), 2, {"LLAMA_ARG_ROPE_SCALING_TYPE"}));
  EXPECT_TRUE(exits_with(with("LLAMA_ARG_CONTEXT_SHIFT", "1"), 2, {"LLAMA_ARG_CONTEXT_SHIFT"}));
  EXPECT_TRUE(exits_with(with("LLAMA_ARG_UBATCH", "x"), 2, {"LLAMA_ARG_UBATCH"}));
  for (const auto& [name, value] : {std::pair{"LLAMA_ARG_CONTEXT_SHIFT", "false"},
                                    {"LLAMA_ARG_NO_CONTEXT_SHIFT", "1"},
                                    {"LLAMA_ARG_SSL_KEY_FILE", "key"},
                                    {"LLAMA_ARG_PORT", "1"}})
    EXPECT_EQ(with(name, value).out, "AAA") << name;
  EXPECT_TRUE(exits_with(with("LLAMA_ARG_SSL_KEY_FILE", "key", "serve"), 2, {"LLAMA_ARG_SSL_KEY_FILE"}));
  EXPECT_TRUE(exits_with(with("LLAMA_ARG_CACHE_TYPE_K", "q8_0", "tokenize -p a"), 0));
  EXPECT_TRUE(exits_with(
      with("LLAMA_ARG_CHAT_TEMPLATE_FILE", "absent", "chat --chat-template {{raise_exception('flag')}}"), 1,
      {"flag"}));
  EXPECT_TRUE(exits_with(
      with("LLAMA_ARG_REASONING", "true", R"(chat --chat-template-kwargs {"enable_thinking":false})"), 1,
      {"contradicts"}));
}

TEST_F(Safety, LlamaCppsFlagsAreRefusedIfTheyWouldChangeTheResult) {
  EXPECT_TRUE(
      exits_with(keel(on_model("run -p a -n 1 --load-mode mlock --ctx-checkpoints 8 --spec-draft-p-min 0.5 "
                               "--reasoning-budget -1 --no-mmproj-offload")),
                 0));
  for (const char* flags : {"--context-shift", "--reasoning-budget 10", "--reasoning-format none", "-st",
                            "--rerank", "--rope-scale 1"})
    EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1 " + std::string(flags))), 2, {"not supported"}))
        << flags;
  const std::string telltale = "{{ raise_exception(enable_thinking | string + reasoning_effort) }}";
  EXPECT_TRUE(exits_with(keel(on_model("chat -rea off --reasoning-effort low --chat-template", {telltale})),
                         1, {"Falselow"}));
}

}  // namespace
}  // namespace keel::test
