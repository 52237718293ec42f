#include <gtest/gtest.h>

#include <random>

#include "base/errors.h"
#include "keel/base/log.h"
#include "support/model_fixture.h"

namespace keel::models {
namespace {

constexpr int kRounds = 600;
const test::ModelSpec kSpec{.type = DType::kF16,
                            .layers = 1,
                            .hidden_size = 32,
                            .ffn_size = 32,
                            .vocab_size = 260,
                            .context_length = 8};

/// Damages valid files at seeded places. Each then loads whole or is refused as bad input.
class Mutation : public ModelFixture {
 protected:
  void SetUp() override {
    set_log_sink([](LogLevel, std::string_view) {});
  }
  void TearDown() override { set_log_sink({}); }

  /// Changes the first or the last 1,000 bytes of the header, which is where counts and sizes lie.
  std::string mutate(std::string bytes, std::size_t header_size) {
    constexpr unsigned char kBytes[] = {0, 1, 2, 9, 0x40, 0x7F, 0x80, 0xFF, '0', '9', '-', '[', '"'};
    const std::size_t offset = generator() % std::min<std::size_t>(header_size, 1000);
    const std::size_t at = generator() % 2 == 0 ? offset : header_size - 1 - offset;
    switch (generator() % 8) {
      case 0: return bytes.substr(0, generator() % 2 == 0 ? at : generator() % bytes.size());
      case 1: return bytes.erase(at, 1 + generator() % 8);
      case 2: return bytes.replace(at, 4, 4, '\xFF');
      case 3:
      case 4: bytes[at] = static_cast<char>(bytes[at] ^ 1 << generator() % 8); return bytes;
      default: bytes[at] = static_cast<char>(kBytes[generator() % std::size(kBytes)]); return bytes;
    }
  }

  static Status load_every_weight(const std::string& path) {
    KEEL_ASSIGN(const Model model, load_model(path));
    KEEL_ASSIGN(const Graph graph, model.graph({{{4, 2, 1, 1}}, 8}));
    for (const Node& node : graph.nodes()) {
      if (node.op != Op::kWeight) continue;
      KEEL_ASSIGN(const HostBuffer bytes, model.weight(node));
      if (bytes.size() != node.type.bytes())
        return {StatusCode::kInternal, node.name + " has the wrong size"};
    }
    return {};
  }

  void damage_repeatedly(const std::string& file, const std::string& model) {
    const std::string whole = contents(dir / file);
    const std::size_t data_size = file == "config.json" ? 0 : test::must(load_model(model)).weight_bytes();
    int refused = 0;
    for (int round = 0; round < kRounds; ++round) {
      const std::string bytes = mutate(whole, whole.size() - data_size);
      dir.write(file, bytes);
      const Status loaded = guarded([&] { return load_every_weight(model); });
      const Status checked = guarded([&] { return check_gguf_prefix(std::as_bytes(std::span(bytes))); });
      for (const Status& status : {loaded, checked}) {
        ASSERT_NE(status.code(), StatusCode::kInternal) << "round " << round << ": " << status.message();
        ASSERT_NE(status.code(), StatusCode::kOutOfMemory) << "round " << round << ": " << status.message();
      }
      refused += loaded.ok() ? 0 : 1;
    }
    dir.write(file, whole);
    EXPECT_GT(refused, kRounds / 2);
    EXPECT_LT(refused, kRounds);
  }

  std::mt19937 generator{1};
};

TEST_F(Mutation, Gguf) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    damage_repeatedly("m.gguf", test::generate_model(kSpec).write(dir / "m.gguf", order));
  }
}

TEST_F(Mutation, Folder) {
  for (const char* architecture : {"granite", "gpt2"}) {
    test::ModelSpec spec = kSpec;
    spec.architecture = architecture;
    spec.type = DType::kF32;
    test::write_hf_model(dir.path(), spec);
    damage_repeatedly("config.json", dir.path());
    damage_repeatedly("model.safetensors", dir.path());
  }
}

}  // namespace
}  // namespace keel::models
