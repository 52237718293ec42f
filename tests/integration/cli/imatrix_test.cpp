#include <cmath>
#include <numeric>

#include "formats/assembled.h"
#include "formats/gguf/reader.h"
#include "support/cli_fixture.h"

namespace keel::test {
namespace {

class Imatrix : public CliTest {
 protected:
  static std::vector<float> values_of(const std::string& path, const std::string& name) {
    const formats::ModelFile file = must(formats::open_gguf(path));
    return must(formats::read_floats(*file.find(name)));
  }

  std::string computed(const ModelDraft& source) const {
    output_of(words("imatrix -c 16 -ub 7 --device cpu -m",
                    {source.write(folder / "source.gguf"), "-p", text, "-o", folder / "imatrix.gguf"}));
    return folder / "imatrix.gguf";
  }

  const std::string text =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";  // Each is a token, so these are two chunks.
};

TEST_F(Imatrix, SumsTheSquaresOfEachMatrixsInput) {
  const std::string path = computed(draft);
  const std::vector<float> table = draft.values("token_embd.weight");
  const std::vector<float> gain = draft.values("blk.0.attn_norm.weight");
  std::vector<double> expected(64);
  for (const char token : text.substr(0, 32)) {
    const float* row = &table[std::size_t{64} * token];
    const double mean = std::inner_product(row, row + 64, row, 0.0) / 64 + 1e-5;
    for (std::size_t i = 0; i < 64; ++i) expected[i] += std::pow(row[i] * gain[i], 2) / mean;
  }
  const std::vector<float> found = values_of(path, "blk.0.attn_k.weight.in_sum2");
  for (std::size_t i = 0; i < 64; ++i) EXPECT_NEAR(found.at(i) / expected[i], 1, 1e-4);
  EXPECT_EQ(values_of(path, "blk.1.ffn_down.weight.counts"), std::vector{32.0F});
}

TEST_F(Imatrix, CountsEachExpertsOwnTokens) {
  const std::string path = computed(generate_model(spec_of_kind("latent")));
  const std::vector<float> counts = values_of(path, "blk.1.ffn_down_exps.weight.counts");
  EXPECT_EQ(std::pair(counts.size(), std::reduce(counts.begin(), counts.end())),
            std::pair(std::size_t{8}, 64.0F));
  const std::vector<float> routed = values_of(path, "blk.1.ffn_up_exps.weight.in_sum2");
  const std::vector<float> shared = values_of(path, "blk.1.ffn_up_shexp.weight.in_sum2");
  EXPECT_NEAR(std::reduce(routed.begin(), routed.end()) / std::reduce(shared.begin(), shared.end()), 2, 1e-4);
}

TEST_F(Imatrix, ImportantColumnsLoseLessInEitherFormat) {
  ModelDraft wide = generate_model({.layers = 1, .hidden_size = 256});
  const std::string source = wide.write(folder / "wide.gguf");
  const std::string name = "blk.0.attn_q.weight";
  std::vector<float> importance(256, 1);
  for (std::size_t i = 0; i < importance.size(); i += 16) importance[i] = 1000;
  ModelDraft modern;
  modern.set(name + ".in_sum2", {1, 256}, importance);
  modern.fill(name + ".counts", {1, 1}, 1);
  std::string legacy;
  const auto put = [&](auto number) {
    legacy.append(4, '\0');
    store(&legacy[legacy.size() - 4], number, std::endian::little);
  };
  for (const std::size_t number : {std::size_t{1}, name.size()}) put(static_cast<std::uint32_t>(number));
  legacy += name;
  for (const std::uint32_t number : {1, 256}) put(number);
  for (const float value : importance) put(value);

  const std::vector<float> exact = wide.values(name);
  for (const std::string type : {"q4_0", "q5_1", "q4_k_m", "q6_k"}) {
    const auto loss = [&](const Arguments& more) {
      Arguments arguments = words("convert --type " + type, {"-m", source, "--out", folder / "out.gguf"});
      arguments.insert(arguments.end(), more.begin(), more.end());
      output_of(arguments);
      const std::vector<float> rounded = values_of(folder / "out.gguf", name);
      double sum = 0;
      for (std::size_t i = 0; i < exact.size(); ++i)
        sum += importance[i % 256] * std::pow(rounded[i] - exact[i], 2);
      return sum;
    };
    const double informed = loss({"--imatrix", modern.write(folder / "imatrix.gguf")});
    EXPECT_LT(informed, loss({}) / 2) << type;
    EXPECT_EQ(loss({"--imatrix", folder.write("imatrix.dat", legacy)}), informed) << type;
  }

  const auto convert = [&](const std::string& matrix, const std::string& type = "q4_0") {
    return keel(on_model("convert --type " + type, {"--imatrix", matrix, "--out", folder / "bad.gguf"}));
  };
  EXPECT_TRUE(exits_with(convert(folder / "imatrix.gguf"), 1, {"256 values", name}));
  EXPECT_TRUE(exits_with(convert(folder / "imatrix.gguf", "f16"), 1, {"only for quantizing"}));
  EXPECT_TRUE(exits_with(convert(folder.write("cut.dat", legacy.substr(0, 100))), 1, {"damaged"}));
  EXPECT_TRUE(exits_with(convert(source), 1, {"no importance matrix"}));
}

}  // namespace
}  // namespace keel::test
