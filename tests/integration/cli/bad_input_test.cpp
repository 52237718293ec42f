// Each kind of bad input ends with status 1 and words that name the cause.

#include <limits>

#include "base/byte_order.h"
#include "support/cli_fixture.h"

namespace keel::test {
namespace {

class BadInput : public CliTest {
 protected:
  /// Every command that runs a model refuses this one, and leaves nothing behind.
  void expect_refusal(const std::string& path, std::initializer_list<std::string_view> phrases) const {
    const std::set<std::string> before = files();
    for (const Arguments& command :
         {words("run -p a -n 1"), words("logits --tokens 1", {"--out", folder / "x.npy"}),
          words("perplexity -p 12345678 -c 4"), words("bench -p 1 -n 0 -r 1")}) {
      Arguments arguments = command;
      arguments.insert(arguments.end(), {"-m", path});
      EXPECT_TRUE(exits_with(keel(arguments), 1, phrases)) << command[0];
    }
    EXPECT_EQ(files(), before);
  }

  /// So does every command that only reads the file.
  void expect_unreadable(const std::string& path, std::initializer_list<std::string_view> phrases) const {
    expect_refusal(path, phrases);
    for (const Arguments& arguments : {words("inspect -m", {path}), words("tokenize -p a -m", {path}),
                                       words("convert -m", {path, "--out", folder / "x.gguf"})}) {
      EXPECT_TRUE(exits_with(keel(arguments), 1, phrases)) << arguments[0];
    }
  }

  std::string saved(std::string_view contents) const { return folder.write("bad.gguf", contents); }
  std::string changed() const { return draft.write(folder / "bad.gguf"); }

  std::string bytes = contents_of(model);
};

TEST_F(BadInput, AMissingFile) {
  expect_unreadable(folder / "absent.gguf", {"absent.gguf", "No such file"});
  EXPECT_TRUE(exits_with(keel(on_model("run", {"-f", folder / "absent.txt"})), 1, {"absent.txt"}));
  EXPECT_TRUE(
      exits_with(keel(on_model("convert", {"--out", folder / "absent/x.gguf"})), 1, {"absent/x.gguf"}));
  EXPECT_TRUE(exits_with(keel(words("run -p a -hf some/model")), 1, {"some/model", "OFFLINE"}));
}

TEST_F(BadInput, AnEmptyFile) { expect_unreadable(saved(""), {"bad.gguf", "empty"}); }

TEST_F(BadInput, ATruncatedFile) {
  for (const std::size_t size : {std::size_t{6}, std::size_t{900}, bytes.size() - 1}) {
    expect_unreadable(saved(bytes.substr(0, size)), {"bad.gguf", "truncated"});
  }
}

TEST_F(BadInput, AWebPage) { expect_unreadable(saved("<!DOCTYPE html>\n<html></html>"), {"web page"}); }

TEST_F(BadInput, AGitLfsPointer) {
  expect_unreadable(saved("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
                    {"Git LFS"});
}

TEST_F(BadInput, PiecesOfAFile) {
  expect_unreadable(folder.write("m.gguf.part1of2", bytes.substr(0, 20000)), {"concatenate"});
  expect_unreadable(folder.write("m.gguf.part2of2", bytes.substr(20000)), {"concatenate"});
}

TEST_F(BadInput, ShardsJoinedOrMissing) {
  const std::vector<std::string> shards = draft.write_shards(folder / "m", 2);
  EXPECT_EQ(logits("--tokens 1,2", {"-m", shards[1]}), logits("--tokens 1,2"));
  expect_unreadable(saved(contents_of(shards[0]) + contents_of(shards[1])), {"shard", "concatenate"});
  std::filesystem::remove(shards[1]);
  expect_refusal(shards[0], {"m-00002-of-00002.gguf", "missing"});
}

TEST_F(BadInput, ALoraAdapter) {
  draft.metadata.set("general.type", "adapter");
  draft.metadata.set("adapter.type", "lora");
  expect_refusal(changed(), {"LoRA adapter"});
  EXPECT_TRUE(exits_with(keel(words("tokenize -p a -m", {changed()})), 1, {"LoRA adapter"}));
}

TEST_F(BadInput, AProjector) {
  draft.metadata.set("general.architecture", "clip");
  expect_refusal(changed(), {"projector"});
}

TEST_F(BadInput, AnUnknownArchitecture) {
  draft.metadata.set("general.architecture", "dreamer");
  expect_refusal(changed(), {"dreamer", "llama"});
}

TEST_F(BadInput, AnUnknownPreTokenizer) {
  draft.metadata.set("tokenizer.ggml.pre", "haiku");
  expect_refusal(changed(), {"pre-tokenizer", "haiku"});
}

TEST_F(BadInput, AnUnknownType) {
  const std::string name = "blk.1.ffn_down.weight";
  store<std::uint32_t>(&bytes[bytes.find(name) + name.size() + 4 + 2 * 8], 137, std::endian::little);
  expect_refusal(saved(bytes), {name, "137"});
}

TEST_F(BadInput, ATensorOfTheWrongShape) {
  draft.fill("blk.0.attn_k.weight", {33, 64}, 0);
  expect_refusal(changed(), {"blk.0.attn_k.weight", "33", "32"});
}

TEST_F(BadInput, CountsAndSizesBeyondTheFile) {
  for (const std::size_t offset : {8, 16, 24}) {  // Tensors, keys, and the first key's length.
    std::string damaged = bytes;
    store(&damaged[offset], std::uint64_t{1} << 60, std::endian::little);
    expect_unreadable(saved(damaged), {"truncated"});
  }
}

TEST_F(BadInput, WeightsThatGiveNaN) {
  draft.fill("blk.1.ffn_norm.weight", {64}, std::numeric_limits<float>::quiet_NaN());
  expect_refusal(changed(), {"NaN", "again"});
}

TEST_F(BadInput, APromptThatDoesNotFit) {
  const Arguments out = {"--out", folder / "x.npy"};
  EXPECT_TRUE(
      exits_with(keel(on_model("run -c 7 -p 123456789")), 1, {"9 tokens", "context of 7", "--ctx-size"}));
  EXPECT_TRUE(exits_with(keel(on_model("logits -p " + std::string(257, '1'), out)), 1, {"257", "256"}));
  EXPECT_TRUE(exits_with(keel(on_model("logits --tokens 5,300", out)), 1, {"300", "299"}));
  EXPECT_TRUE(exits_with(keel(on_model("run", {"-p", ""})), 1, {"empty"}));
  write_model(model, {.architecture = "gpt2", .context_length = 16});
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -c 17")), 1, {"17", "16 positions"}));
  EXPECT_EQ(files(), std::set<std::string>{"model.gguf"});
}

TEST_F(BadInput, TooLittleMemory) {
  EXPECT_TRUE(
      exits_with(keel(on_model("run -p a --device cpu:memory=64K")), 1, {"out of memory", "64.0 KiB"}));
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -c 2147483392 --device cpu:memory=1G")), 1,
                         {"out of memory", "would fit"}));
}

}  // namespace
}  // namespace keel::test
