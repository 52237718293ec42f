// Folders of quantized weights. Each digest is of the values that the format's own decoder gives for the same
// bytes: AutoGPTQ 0.7.1, AutoAWQ 0.2.7, compressed-tensors 0.21, ModelOpt 0.49, and for FP8
// transformers 5.27.

#include <bit>

#include "convert/convert.h"
#include "formats/assembled.h"
#include "formats/safetensors/safetensors.h"
#include "models/hf/quantization.h"
#include "support/model_fixture.h"
#include "support/safetensors_writer.h"

namespace keel::models {
namespace {

using test::SavedTensor;

SavedTensor noisy(std::string name, std::string dtype, const Shape& shape, std::uint32_t state,
                  int mask = 255) {
  std::string bytes(static_cast<std::size_t>(shape.element_count()) * (dtype == "I32" ? 4 : 1), '\0');
  for (char& byte : bytes) byte = static_cast<char>((state = state * 1664525 + 1013904223) >> 24 & mask);
  return {std::move(name), std::move(dtype), shape, bytes};
}

SavedTensor small_scales(std::string name, const Shape& shape) {
  std::vector<float> values;
  for (const char byte : noisy("", "U8", shape, 3).bytes)
    values.push_back(static_cast<float>(static_cast<unsigned char>(byte) % 7 + 1) / 64);
  return test::saved_floats(std::move(name), shape, values);
}

/// 32 outputs and 128 inputs, in two groups.
std::vector<SavedTensor> gptq(int bits, bool is_symmetric, bool has_act_order = false) {
  SavedTensor zeros = noisy("m.qzeros", "I32", {2, bits}, 2, bits == 2 ? 0xAA : bits == 4 ? 0xEE : 0xFE);
  if (is_symmetric) std::ranges::fill(zeros.bytes, bits == 4 ? 0x77 : 0x7F);
  SavedTensor groups = noisy("m.g_idx", "I32", {128}, 0, 0);
  for (std::size_t input = 0; input < 128; ++input)
    groups.bytes[4 * input] = static_cast<char>(has_act_order ? input % 2 : input / 64);
  return {groups, zeros, small_scales("m.scales", {2, 32}),
          noisy("m.qweight", "I32", {std::int64_t{4} * bits, 32}, 1)};
}

std::string gptq_config(int bits, bool is_symmetric) {
  return fmt::format(R"({{"quant_method": "gptq", "bits": {}, "group_size": 64, "sym": {}}})", bits,
                     is_symmetric);
}

class QuantizedFolder : public ModelFixture {
 protected:
  Result<formats::TensorInfo> joined(const std::string& config, const std::vector<SavedTensor>& parts) {
    HfQuantization settings;
    KEEL_TRY(read_hf_quantization(test::must(Json::parse(config, "the config")), settings));
    KEEL_ASSIGN(auto file, formats::open_safetensors(dir.write(fmt::format("{}.safetensors", ++files_),
                                                               test::safetensors_of(parts))));
    KEEL_TRY(join_quantized(file.tensors, settings).status());
    EXPECT_EQ(file.tensors.size(), 1U);
    return file.tensors.at(0);
  }

  /// It reads the rows in uneven runs.
  std::pair<std::string, std::uint32_t> digest_of(const std::string& config,
                                                  const std::vector<SavedTensor>& parts) {
    const formats::TensorInfo tensor = test::must(joined(config, parts));
    std::uint32_t hash = 0x811C9DC5;
    for (std::int64_t first = 0, rows = tensor.shape.row_count(); first < rows; first += 27) {
      const std::int64_t count = std::min<std::int64_t>(27, rows - first);
      std::vector<float> values(static_cast<std::size_t>(count * tensor.shape.row_size()));
      dequantize(test::must(tensor.type()).dtype, test::must(formats::read_rows(tensor, first, count)).data(),
                 values);
      for (const float value : values) {
        for (int shift = 0; shift < 32; shift += 8)
          hash = (hash ^ (std::bit_cast<std::uint32_t>(value + 0.0F) >> shift & 255)) * 16777619;
      }
    }
    return {tensor.type_name(), hash};
  }
  static std::pair<std::string, std::uint32_t> is(std::string type, std::uint32_t digest) {
    return {std::move(type), digest};
  }

  /// Writes the generated folder again, with each matrix of a layer replaced by what `quantized` makes of it.
  std::string rewritten(
      const std::string& name, const std::string& config,
      const std::function<std::vector<SavedTensor>(const std::string&, const Shape&)>& quantized) {
    const std::string folder = test::write_hf_model(dir / name, {.hidden_size = 128, .ffn_size = 64});
    std::vector<SavedTensor> tensors;
    for (const formats::TensorInfo& tensor :
         test::must(formats::open_safetensors(folder + "/model.safetensors")).tensors) {
      const std::vector<SavedTensor> parts =
          tensor.name.ends_with("_proj.weight")
              ? quantized(tensor.name.substr(0, tensor.name.rfind('.')), tensor.shape)
              : std::vector{
                    test::saved_floats(tensor.name, tensor.shape, test::must(formats::read_floats(tensor)))};
      tensors.insert(tensors.end(), parts.begin(), parts.end());
    }
    dir.write(name + "/model.safetensors", test::safetensors_of(tensors));
    dir.write(name + "/config.json",
              R"({"quantization_config": )" + config + "," + contents(folder + "/config.json").substr(1));
    return folder;
  }

 private:
  int files_ = 0;
};

TEST_F(QuantizedFolder, GptqKeepsItsValues) {
  EXPECT_EQ(digest_of(gptq_config(4, true), gptq(4, true)), is("Q4_0", 0x8A6F2EF1));
  EXPECT_EQ(digest_of(gptq_config(4, false), gptq(4, false)), is("Q5_0", 0x7B3AE332));
  EXPECT_EQ(digest_of(gptq_config(4, false), gptq(4, false, true)), is("F16", 0x32967E45));
  EXPECT_EQ(digest_of(gptq_config(8, true), gptq(8, true)), is("Q8_0", 0xE17B1EAE));
  EXPECT_EQ(digest_of(gptq_config(8, false), gptq(8, false)), is("F16", 0x40372B45));
  EXPECT_EQ(digest_of(gptq_config(2, false), gptq(2, false)), is("Q4_0", 0x51592CE7));
}

TEST_F(QuantizedFolder, AwqAndCompressedTensorsKeepTheirValues) {
  EXPECT_EQ(digest_of(R"({"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"})",
                      {noisy("m.qweight", "I32", {128, 4}, 1), noisy("m.qzeros", "I32", {2, 4}, 2),
                       small_scales("m.scales", {2, 32})}),
            is("Q5_0", 0x3B72AF9D));
  const auto compressed = [&](std::int64_t bits, bool is_symmetric) {
    std::vector parts = {noisy("m.weight_packed", "I32", {32, 4 * bits}, 1),
                         small_scales("m.weight_scale", {32, 2})};
    if (!is_symmetric) parts.push_back(noisy("m.weight_zero_point", "I32", {bits, 2}, 2));
    return digest_of(
        fmt::format(R"({{"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups":
        {{"a": {{"weights": {{"num_bits": {}, "symmetric": {}, "group_size": 64}}}}}}}})",
                    bits, is_symmetric),
        parts);
  };
  EXPECT_EQ(compressed(4, true), is("Q4_0", 0xB6B69530));
  EXPECT_EQ(compressed(4, false), is("Q5_0", 0x7B6C9BBB));
  EXPECT_EQ(compressed(3, false), is("Q4_0", 0xC4CBF326));
}

TEST_F(QuantizedFolder, SmallFloatsKeepTheirValues) {
  const auto nvfp4 = [&](std::int64_t inputs) {
    return digest_of("null", {noisy("m.weight", "U8", {32, inputs / 2}, 1),
                              noisy("m.weight_scale", "F8_E4M3", {32, inputs / 16}, 2, 0x77),
                              small_scales("m.weight_scale_2", {1}), small_scales("m.input_scale", {1})});
  };
  EXPECT_EQ(nvfp4(128), is("NVFP4", 0x642D4CDE));
  EXPECT_EQ(nvfp4(48), is("BF16", 0xF40F1A96));
  const auto fp8 = [&](const Shape& shape, const Shape& scales) {
    return digest_of(R"({"quant_method": "fp8"})", {noisy("m.weight", "F8_E4M3", shape, 1, 0xF7),
                                                    small_scales("m.weight_scale_inv", scales)});
  };
  EXPECT_EQ(fp8({256, 256}, {2, 2}), is("F8_B64", 0x798333E8));
  EXPECT_EQ(fp8({2, 128, 256}, {2, 1, 2}), is("F8_B64", 0x798333E8));
  EXPECT_EQ(fp8({32, 128}, {32, 1}), is("F8_B64", 0x90B7FA4C));
  EXPECT_EQ(fp8({32, 40}, {1, 1}), is("F32", 0xFD725ADA));
}

TEST_F(QuantizedFolder, PartsThatDoNotFitAreNamed) {
  using test::fails_with;
  constexpr StatusCode kBad = StatusCode::kBadData;
  EXPECT_TRUE(fails_with(joined("null", gptq(4, true)), StatusCode::kUnsupported,
                         {"m.qweight", "quantization_config"}));
  EXPECT_TRUE(fails_with(joined(gptq_config(8, true), gptq(4, true)), kBad, {"m.scales"}));
  EXPECT_TRUE(fails_with(formats::read_floats(test::must(joined(gptq_config(4, true), gptq(4, false)))), kBad,
                         {"symmetric"}));
  std::vector<SavedTensor> parts = gptq(4, true);
  parts[0].bytes[4] = 2;
  EXPECT_TRUE(fails_with(joined(gptq_config(4, true), parts), kBad, {"m.g_idx"}));
  EXPECT_TRUE(fails_with(joined("null", {noisy("m.weight", "F8_E4M3", {32, 64}, 1)}), kBad,
                         {"m.weight_scale is missing"}));
  EXPECT_TRUE(fails_with(
      joined("null", {noisy("m.weight", "F8_E4M3", {32, 64}, 1), small_scales("m.weight_scale", {3})}), kBad,
      {"m.weight_scale"}));
}

TEST_F(QuantizedFolder, AModelHasTheWeightsOfItsDecodedFolderAndConverts) {
  using MakeParts = std::function<std::vector<SavedTensor>(const std::string&, const Shape&)>;
  const MakeParts fp8 = [](const std::string& module, const Shape& shape) {
    return std::vector{noisy(module + ".weight", "F8_E4M3", shape, 1, 0xF7),
                       small_scales(module + ".weight_scale", {shape[0], 1})};
  };
  const MakeParts nvfp4 = [](const std::string& module, const Shape& shape) {
    return std::vector{
        noisy(module + ".weight_packed", "U8", {shape[0], shape[1] / 2}, 1),
        noisy(module + ".weight_scale", "F8_E4M3", {shape[0], shape[1] / 16}, 2, 0x77),
        test::saved_floats(module + ".weight_global_scale", {1}, {static_cast<float>(shape[0])})};
  };
  for (const auto& [name, parts] : {std::pair<std::string, MakeParts>{"fp8", fp8}, {"nvfp4", nvfp4}}) {
    const Model quantized = test::must(load_model(rewritten(name, "null", parts)));
    const Model decoded = test::must(load_model(rewritten(
        name + "-decoded", "null", [&, &parts = parts](const std::string& module, const Shape& shape) {
          return std::vector{test::saved_floats(
              module + ".weight", shape,
              test::must(formats::read_floats(test::must(joined("null", parts(module, shape))))))};
        })));
    for (const formats::TensorInfo& tensor : decoded.file().tensors())
      EXPECT_TRUE(weight_values(quantized, tensor.name) == weight_values(decoded, tensor.name))
          << name << tensor.name;
    test::must(convert(quantized.file(), dir / "out.gguf", {}));
    const Model converted = test::must(load_model(dir / "out.gguf"));
    EXPECT_EQ(converted.file().find("blk.1.attn_k.weight")->type_name(), name == "fp8" ? "BF16" : "NVFP4");
    if (name == "fp8") continue;
    EXPECT_EQ(weight_values(converted, "blk.1.attn_k.scale"), std::vector{1.0F / 64});
  }
}

}  // namespace
}  // namespace keel::models
