#include <optional>

#include "keel/engine/fetch.h"
#include "models/open.h"
#include "support/model_generator.h"
#include "unit/hub/hub_fixture.h"

namespace keel::test {
namespace {

/// Sets an environment variable for as long as it lives.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~Variable() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// The public call, with the real checks, against the mock.
class FetchModel : public HubTest {
 protected:
  MockHub::Files generated_folder() const {
    const std::filesystem::path folder = write_hf_model(dir / "folder", {}, 2);
    MockHub::Files files;
    for (const std::string& name : names_in(folder)) files[name] = contents_of(folder / name);
    return files;
  }

  const Variable endpoint{"HF_ENDPOINT", hub.endpoint()};
  const Variable cache{"HF_HUB_CACHE", settings.cache};
  const Variable online{"HF_HUB_OFFLINE", "0"};
  const Variable no_token{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"};
};

TEST_F(FetchModel, GivesPathsThatOpen) {
  hub.publish(generated_folder());
  EXPECT_TRUE(is_ok(models::open_model(must(fetch_model("acme/tiny")))));

  MockHub::Files shards;
  for (const std::filesystem::path path : generate_model({}).write_shards(dir / "m-F32", 3)) {
    shards[path.filename()] = contents_of(path);
  }
  hub.publish(shards);
  EXPECT_TRUE(is_ok(models::open_model(must(fetch_model("acme/tiny:f32")))));
}

TEST_F(FetchModel, RefusesAnUnknownArchitectureOrTokenizerBeforeTheWeights) {
  MockHub::Files files = generated_folder();
  files["tokenizer.json"] = R"({"model": {"type": "WordPiece", "vocab": {"a": 0}}})";
  hub.publish(files);
  EXPECT_TRUE(fails_with(fetch_model("acme/tiny"), StatusCode::kUnsupported, {"WordPiece"}));
  files["config.json"] = R"({"model_type": "mamba", "architectures": ["MambaForCausalLM"]})";
  hub.publish(files);
  EXPECT_TRUE(fails_with(fetch_model("acme/tiny"), StatusCode::kUnsupported, {"amba"}));
  EXPECT_EQ(hub.weight_ranges(), Strings());

  ModelDraft draft = generate_model({});
  draft.metadata.set("general.architecture", "mamba");
  hub.publish({{"m.gguf", contents_of(draft.write(dir / "m.gguf"))}});
  EXPECT_TRUE(fails_with(fetch_model("acme/tiny"), StatusCode::kUnsupported, {"mamba"}));
  EXPECT_EQ(hub.weight_ranges(), Strings{"bytes=0-65535"});
}

TEST(RealHub, ServesTheDefaultModel) {
  constexpr const char* kModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
  {
    // An empty cache exercises the protocol on every run, for the price of a few megabytes.
    const TempDir dir;
    const Variable cache("HF_HUB_CACHE", dir.path());
    const Result<std::string> start = fetch_model(kModel, [](const Progress& progress) {
      return progress.task != "downloading model.safetensors" || progress.done == 0;
    });
    const std::string_view message = start.status().message();
    for (const char* sign : {"no complete answer", "offline mode", "does not serve"}) {
      if (message.find(sign) != std::string_view::npos) GTEST_SKIP() << message;
    }
    ASSERT_TRUE(fails_with(start, StatusCode::kCancelled, {"model.safetensors"}));
  }
  const formats::ModelFile file = must(models::open_model(must(fetch_model(kModel))));
  EXPECT_EQ(must(file.metadata().string("general.architecture")), "llama");
  EXPECT_EQ(must(file.metadata().integer("llama.block_count")), 30);
}

}  // namespace
}  // namespace keel::test
