#include "convert/convert.h"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>

#include "support/model_fixture.h"
#include "tensor/traits.h"

namespace keel::models {
namespace {

namespace fs = std::filesystem;
using enum StatusCode;
using test::fails_with;
using test::must;

class Convert : public ModelFixture {
 protected:
  Status run(const std::string& source, const ConvertOptions& options) {
    return convert(must(open_model(source)), output, options);
  }
  std::string type_of(std::string_view name) { return must(open_model(output)).find(name)->type_name(); }
  bool left_nothing() const { return std::distance(fs::directory_iterator(dir.path()), {}) == 1; }

  std::string input = dir / "in.gguf";
  std::string output = dir / "out.gguf";
};

TEST(ConvertTypes, AreOfferedByBlockSizeAndThenFromFineToCoarse) {
  std::string names;
  for (const DType type : convert_types()) names += convert_type_name(type) + " ";
  EXPECT_EQ(names, "F32 F16 BF16 Q8_0 Q5_1 Q5_0 Q4_1 Q4_0 Q6_K Q5_K_M Q4_K_M ");
}

TEST_F(Convert, WritesEveryPlainTypeInBothOrdersFromAFolder) {
  const std::string folder = test::write_hf_model(dir / "m", {.layers = 1, .tied = false});
  for (const DType type : convert_types()) {
    if (info(type).block_size > 32) continue;
    const Model expected =
        must(load_model(test::write_model(input, {.type = type, .layers = 1, .tied = false})));
    for (const std::endian order : {std::endian::little, std::endian::big}) {
      must(run(folder, {type, order}));
      const Model written = must(load_model(output));
      EXPECT_EQ(written.file().origin().byte_order, order);
      EXPECT_TRUE(written.file().metadata().contains("general.file_type"));
      EXPECT_EQ(file_type_name(written.file()), info(type).name);
      EXPECT_EQ(type_of("output.weight"), is_quantized(type) ? "Q8_0" : info(type).name);
      for (const formats::TensorInfo& tensor : expected.file().tensors()) {
        if (tensor.name == "output.weight") continue;
        EXPECT_TRUE(weight_values(written, tensor.name) == weight_values(expected, tensor.name))
            << tensor.name;
      }
    }
  }
}

TEST_F(Convert, WritesMixesAroundKTypes) {
  test::write_model(
      input, {.layers = 1, .hidden_size = 256, .ffn_size = 32, .heads = 8, .kv_heads = 1, .vocab_size = 258});
  const std::vector<float> exact = weight_values(must(load_model(input)), "blk.0.attn_k.weight");
  for (const auto& [type, name, levels] :
       {std::tuple{DType::kQ4_K, "Q4_K_M", 16}, {DType::kQ5_K, "Q5_K_M", 32}, {DType::kQ6_K, "Q6_K", 64}}) {
    must(run(input, {.type = type, .threads = 2}));
    const Model written = must(load_model(output));
    EXPECT_EQ(file_type_name(written.file()), name);
    EXPECT_EQ(type_of("blk.0.attn_k.weight"), info(type).name);
    EXPECT_EQ(type_of("token_embd.weight"), "Q6_K");
    EXPECT_EQ(type_of("blk.0.ffn_down.weight"), "Q8_0");
    const std::vector<float> rounded = weight_values(written, "blk.0.attn_k.weight");
    double error = 0;
    double energy = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      error += (rounded[i] - exact[i]) * (rounded[i] - exact[i]);
      energy += exact[i] * exact[i];
    }
    // The weights are uniform, so even steps over their range would give this.
    EXPECT_LE(error / energy, 1.0 / ((levels - 1) * (levels - 1))) << name;
  }
}

TEST_F(Convert, SwappingTwiceInPlaceRestoresEveryType) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (!is_gguf_type(type.dtype)) continue;
    if (type.dtype == DType::kI32) continue;
    must(run(test::write_model(input, {.type = type.dtype, .layers = 0, .hidden_size = 256}), {}));
    const std::string little = contents(output);
    must(run(output, {.byte_order = std::endian::big}));
    EXPECT_FALSE(contents(output) == little) << type.name;
    must(run(output, {}));
    EXPECT_TRUE(contents(output) == little) << type.name;
  }
}

TEST_F(Convert, RowsThatAreNotWholeBlocksBecomeF16) {
  must(run(test::write_model(input, {.architecture = "gpt2", .ffn_size = 50}), {DType::kQ4_0}));
  EXPECT_EQ(type_of("blk.0.ffn_up.weight"), "Q4_0");
  EXPECT_EQ(type_of("blk.0.ffn_down.weight"), "F16");
  EXPECT_EQ(type_of("token_embd.weight"), "Q8_0");
  EXPECT_EQ(type_of("position_embd.weight"), "F32");
}

TEST_F(Convert, MergesShards) {
  const test::ModelDraft draft = test::generate_model({});
  must(run(draft.write(input), {}));
  const std::string whole = contents(output);
  must(run(draft.write_shards(dir / "m", 3)[1], {}));
  EXPECT_TRUE(contents(output) == whole);
}

TEST_F(Convert, ALargeTensorGoesInStepsWithProgress) {
  const test::ModelSpec spec{.architecture = "gpt2", .type = DType::kF16, .layers = 1, .ffn_size = 17000};
  const std::string folder = test::write_hf_model(dir / "m", spec);
  std::vector<Progress> reports;
  must(run(folder, {.progress = [&](const Progress& progress) {
             reports.push_back(progress);
             return true;
           }}));
  const Model written = must(load_model(output));
  EXPECT_GT(reports.size(), written.file().tensors().size());
  EXPECT_EQ(reports.back().done, reports.back().total);
  const Model source = must(load_model(folder));
  for (const char* name : {"blk.0.ffn_up.weight", "blk.0.ffn_down.weight"}) {
    EXPECT_TRUE(weight_values(written, name) == weight_values(source, name));
  }
}

TEST_F(Convert, ReportsWeightsThatItCannotWrite) {
  test::ModelDraft draft = test::generate_model({});
  const std::string_view name = "blk.1.attn_q.weight";
  for (const float bad : {NAN, INFINITY}) {
    draft.fill(name, {64, 64}, bad);
    EXPECT_TRUE(fails_with(run(draft.write(input), {DType::kQ8_0}), kBadData, {name, "NaN"}));
  }
  draft.fill(name, {64, 64}, 1e7F);
  for (const DType type : {DType::kF16, DType::kQ8_0, DType::kQ4_1}) {
    EXPECT_TRUE(fails_with(run(draft.write(input), {type}), kOutOfRange, {name, info(type).name, "bf16"}));
  }
  EXPECT_TRUE(fails_with(run(input, {DType::kQ3_K}), kUnsupported, {"Q3_K", "Q8_0"}));
  EXPECT_TRUE(left_nothing());
  EXPECT_TRUE(test::is_ok(run(input, {DType::kBF16})));
}

TEST_F(Convert, CopiesAnUnknownArchitectureButChoosesNoTypesForIt) {
  test::ModelDraft draft = test::generate_model({});
  draft.metadata.set("general.architecture", "mamba");
  EXPECT_TRUE(fails_with(run(draft.write(input), {DType::kQ8_0}), kUnsupported, {"mamba"}));
  EXPECT_TRUE(test::is_ok(run(input, {.byte_order = std::endian::big})));
}

TEST_F(Convert, AFailureMidwayLeavesNothing) {
  test::write_model(input);
  EXPECT_TRUE(fails_with(run(input, {.progress = [](const Progress& p) { return p.done < p.total / 2; }}),
                         kCancelled));
  EXPECT_TRUE(fails_with(convert(must(open_model(input)), "/dev/full", {}), kIoError, {"disk is full"}));
  const auto cut_source = [&](const Progress&) {
    fs::resize_file(input, 8192);
    return true;
  };
  EXPECT_TRUE(fails_with(run(input, {.type = DType::kF16, .progress = cut_source}), kBadData, {"truncated"}));
  EXPECT_TRUE(left_nothing());
}

}  // namespace
}  // namespace keel::models
