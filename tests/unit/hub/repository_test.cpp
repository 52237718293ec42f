#include "unit/hub/hub_fixture.h"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Repository = HubTest;

constexpr const char* kIndex =
    R"({"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors", "c": "m-1.safetensors"}})";

TEST_F(Repository, IsCachedInTheHubsLayout) {
  EXPECT_EQ(must(fetch()), snapshot + "/tiny-Q4_K_M.gguf");
  EXPECT_EQ(names_in(snapshot), Names{"tiny-Q4_K_M.gguf"});
  EXPECT_EQ(fs::read_symlink(snapshot + "/tiny-Q4_K_M.gguf"), "../../blobs/" + etag);
  EXPECT_EQ(contents_of(blobs + "/" + etag), weights);
  EXPECT_EQ(contents_of(repository + "/refs/main"), commit);
}

TEST_F(Repository, CostsOneRequestOnceCachedAndNoneOffline) {
  const std::string path = must(fetch());
  const std::size_t calls = hub.calls().size();
  EXPECT_EQ(must(fetch()), path);
  EXPECT_EQ(hub.calls().size(), calls + 1);
  settings.offline = true;
  EXPECT_EQ(must(fetch()), path);
  EXPECT_EQ(must(fetch(":q4_k_m")), path);
  EXPECT_TRUE(fails_with(fetch(":Q8_0"), StatusCode::kNotFound, {"not in the cache", "HF_HUB_OFFLINE"}));
  EXPECT_EQ(hub.calls().size(), calls + 1);
}

TEST_F(Repository, ComesFromTheCacheWhenTheHubFails) {
  const std::string path = must(fetch());
  settings.brief_timeout = hub::Seconds(0.5);
  for (const Twist& twist : {Twist{503}, Twist{401}, Twist{200, {}, "<html>"}, Twist{.stall = true}}) {
    twist_all(twist);
    EXPECT_EQ(must(fetch()), path);
  }
}

TEST_F(Repository, FollowsNewCommitsAndSharesTheirBlobs) {
  ASSERT_TRUE(is_ok(fetch()));
  const std::string second =
      hub.publish({{"in a folder/é #1?-Q8_0.gguf", weights}, {"new-Q4_0.gguf", "new"}});
  EXPECT_EQ(contents_of(must(fetch())), weights);
  EXPECT_EQ(hub.weight_ranges().size(), 1U);
  EXPECT_EQ(contents_of(repository + "/refs/main"), second);
  EXPECT_EQ(contents_of(must(fetch(":Q4_0"))), "new");
  settings.offline = true;
  EXPECT_EQ(must(fetch(":Q4_K_M")), snapshot + "/tiny-Q4_K_M.gguf");
}

TEST_F(Repository, KeepsTheOldCommitUntilTheNewOneIsWhole) {
  const std::string path = must(fetch());
  hub.publish({{"tiny-Q4_K_M.gguf", "new"}});
  twist_weights({500});
  EXPECT_EQ(must(fetch()), path);
  EXPECT_EQ(contents_of(repository + "/refs/main"), commit);
}

TEST_F(Repository, ReplacesABlobThatWasDeleted) {
  ASSERT_TRUE(is_ok(fetch()));
  fs::remove(blobs + "/" + etag);
  EXPECT_EQ(contents_of(must(fetch())), weights);
}

TEST_F(Repository, BringsEveryShardOfAGguf) {
  hub.publish(
      {{"Q8_0/m-00001-of-00002.gguf", "one"}, {"Q8_0/m-00002-of-00002.gguf", "two"}, {"m-F16.gguf", "x"}});
  twist_weights({404}, 1);
  EXPECT_TRUE(fails_with(fetch(":Q8_0"), StatusCode::kIoError, {"404"}));
  const fs::path first = must(fetch(":Q8_0"));
  EXPECT_EQ(contents_of(first), "one");
  EXPECT_EQ(contents_of(first.parent_path() / "m-00002-of-00002.gguf"), "two");

  settings.offline = true;
  fs::remove(first.parent_path() / "m-00002-of-00002.gguf");
  EXPECT_TRUE(fails_with(fetch(":Q8_0"), StatusCode::kNotFound));
}

TEST_F(Repository, BringsOnlyTheFilesOfAFolderThatAreRead) {
  MockHub::Files files = {{"config.json", "{}"},         {"tokenizer.json", "{ }"},
                          {"tokenizer_config.json", ""}, {"model.safetensors.index.json", kIndex},
                          {"m-1.safetensors", "one"},    {"m-2.safetensors", "two"}};
  const MockHub::Files needed = files;
  for (const char* name :
       {"README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json"}) {
    files[name] = "unwanted";
  }
  hub.publish(files);
  const fs::path folder = must(fetch());
  EXPECT_EQ(names_in(folder).size(), needed.size());
  for (const auto& [name, contents] : needed) EXPECT_EQ(contents_of(folder / name), contents);

  settings.offline = true;
  EXPECT_EQ(must(fetch()), folder);
  fs::remove(folder / "m-2.safetensors");
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kNotFound, {"not in the cache"}));
}

TEST_F(Repository, BringsTheModulesOfSentenceTransformers) {
  hub.publish({{"config.json", "{}"},
               {"model.safetensors", "base"},
               {"modules.json", "[]"},
               {"1_Pooling/config.json", "{ }"},
               {"2_Dense/model.safetensors", "dense"},
               {"2_Dense/pytorch_model.bin", "unwanted"},
               {"onnx/config.json", "unwanted"}});
  const fs::path folder = must(fetch());
  EXPECT_EQ(names_in(folder),
            (Names{"1_Pooling", "2_Dense", "config.json", "model.safetensors", "modules.json"}));
  EXPECT_EQ(names_in(folder / "2_Dense"), Names{"model.safetensors"});
  EXPECT_EQ(contents_of(folder / "1_Pooling/config.json"), "{ }");
}

TEST_F(Repository, RefusesAFolderBeforeItsWeights) {
  hub.publish({{"config.json", "{}"}, {"tokenizer.json", "words"}, {"model.safetensors", weights}});
  checks.tokenizer = [](const std::string& folder) {
    return Status(StatusCode::kUnsupported, contents_of(folder + "/tokenizer.json"));
  };
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kUnsupported, {"acme/tiny: words"}));
  checks.config = [](const std::string& path) { return Status(StatusCode::kUnsupported, contents_of(path)); };
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kUnsupported, {"acme/tiny: {}"}));
  EXPECT_EQ(hub.weight_ranges(), Strings());
}

TEST_F(Repository, RefusesAGgufByItsFirstBytes) {
  checks.gguf = [&](std::span<const std::byte> bytes) {
    EXPECT_TRUE(weights.starts_with({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
    return Status(StatusCode::kUnsupported, "unknown architecture");
  };
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kUnsupported, {"unknown architecture"}));
  EXPECT_EQ(hub.weight_ranges(), Strings{"bytes=0-65535"});
  EXPECT_EQ(names_in(blobs), Names());
}

TEST_F(Repository, SaysWhatItHasInsteadOfAModel) {
  const auto refused = [&](MockHub::Files files, std::string_view phrase) {
    hub.publish(std::move(files));
    return fails_with(fetch(), StatusCode::kUnsupported, {phrase});
  };
  EXPECT_TRUE(refused({{"README.md", ""}}, "neither a GGUF model nor a config.json"));
  EXPECT_TRUE(refused({{"adapter_config.json", ""}, {"adapter_model.safetensors", ""}}, "LoRA adapter"));
  EXPECT_TRUE(refused({{"config.json", ""}, {"pytorch_model.bin", ""}}, "pickles"));
  EXPECT_TRUE(
      refused({{"config.json", ""}, {"model.safetensors", ""}, {"tokenizer.model", ""}}, "tokenizer.json"));
  EXPECT_TRUE(fails_with(fetch(":Q8_0"), StatusCode::kNotFound, {"Leave out ':Q8_0'"}));
}

TEST_F(Repository, ExplainsRefusals) {
  EXPECT_TRUE(fails_with(hub::fetch("acme/typo", settings, checks, {}), StatusCode::kNotFound,
                         {"acme/typo", "the hub does not serve", "spelling", "set HF_TOKEN"}));
  EXPECT_EQ(hub.calls().size(), 1U);
  EXPECT_EQ(names_in(settings.cache), Names());

  settings.token = "secret";
  hub.set_script([](const Call& call) {
    return call.method == "HEAD" ? Twist{403, {{"X-Error-Code", "GatedRepo"}}} : Twist();
  });
  EXPECT_TRUE(
      fails_with(fetch(), StatusCode::kNotFound, {"gated", "huggingface.co/acme/tiny", "your token"}));
  twist_all({200, {}, "<!DOCTYPE html><html>Welcome to the hotel</html>"});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"web page"}));
  settings.endpoint = "127.0.0.1";
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kInvalidArgument, {"HF_ENDPOINT", "https://"}));
}

TEST_F(Repository, ExplainsACacheThatCannotBeWritten) {
  settings.cache = dir.write("a file", "");
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kIoError, {"cannot create", "HF_HUB_CACHE"}));
}

TEST_F(Repository, LetsNoNameFromTheServerLeaveTheCache) {
  hub.set_script([](const Call& call) {
    return call.method == "HEAD" ? Twist{200, {{"X-Linked-Etag", "../../../x"}, {"X-Linked-Size", "1"}}}
                                 : Twist();
  });
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"ETag"}));
  twist_all({200, {}, R"({"sha": "../../../x", "siblings": [{"rfilename": "a.gguf"}]})"});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kBadData, {"commit"}));
  twist_all({});
  hub.publish({{"../../../../x.gguf", "x"}, {dir / "x.gguf", "x"}});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kUnsupported));
  hub.publish({{"config.json", "{}"},
               {"model.safetensors.index.json", R"({"weight_map": {"a": "../../../../x.safetensors"}})"},
               {"../../../../x.safetensors", "x"}});
  EXPECT_TRUE(fails_with(fetch(), StatusCode::kNotFound, {"missing"}));
  EXPECT_EQ(names_in(dir.path()), Names{"hub"});
}

}  // namespace
}  // namespace keel::test
