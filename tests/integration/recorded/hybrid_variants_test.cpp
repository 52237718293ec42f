// The ways in which converters have stored the same hybrid model.

#include <fmt/format.h>

#include "base/strings.h"
#include "variant_file.h"

namespace keel::test {
namespace {

TEST(HybridVariants, MergedProjectionsAndExperts) {
  VariantFile file("qwen35moe");
  for (const std::string layer : {"blk.0.", "blk.2."}) {
    file.merge(layer, "attn_qkv_gate", {{"attn_qkv", 160}, {"attn_gate", 96}}, {256, 64});
    file.merge(layer, "ssm_beta_alpha", {{"ssm_beta", 6}, {"ssm_alpha", 6}}, {12, 64});
    file.merge(layer, "ffn_gate_up_exps", {{"ffn_gate_exps", 32}, {"ffn_up_exps", 32}}, {5, 64, 64});
  }
  file.merge("blk.1.", "attn_qkv", {{"attn_q", 256}, {"attn_k", 64}, {"attn_v", 64}}, {384, 64});
  file.expect_recorded_logits();
}

TEST(HybridVariants, TheFirstFilesOfQwen3Next) {
  VariantFile file("qwen3next");
  for (const std::string layer : {"blk.0.", "blk.2."}) {
    file.merge(layer, "ssm_in", {{"attn_qkv", 16}, {"attn_qkv", 16}, {"attn_qkv", 48}, {"attn_gate", 48}},
               {256, 64}, {0, 32, 64, 0});
  }
  file.expect_recorded_logits();
}

TEST(HybridVariants, ABlockThatPredictsLaterTokensLeavesTheLogitsAlone) {
  VariantFile file("qwen35");
  const std::vector<std::uint8_t> recurrent = {1, 0, 1, 0};
  file.draft.metadata.set("qwen35.block_count", 4U);
  file.draft.metadata.set("qwen35.nextn_predict_layers", 1U);
  file.draft.metadata.set("qwen35.attention.recurrent_layers",
                          {formats::ValueType::kBool, true, std::as_bytes(std::span(recurrent))});
  file.draft.fill("blk.3.attn_norm.weight", {64}, 1);
  file.draft.fill("blk.3.nextn.eh_proj.weight", {64, 128}, 1);
  file.expect_recorded_logits();

  const TempDir folder;
  file.draft.fill("blk.4.attn_norm.weight", {64}, 1);
  EXPECT_TRUE(
      fails_with(Model::open(file.draft.write(folder / "more.gguf")), StatusCode::kUnsupported, {"blk.4"}));
}

/// The names and the shifted norms are those that llama.cpp's converter gives.
TEST(HybridVariants, AFolderHasItsMtpHeadAsTheBlockAfterTheLast) {
  const RecordedModel recorded("qwen35");
  std::vector<std::string> shapes = {R"("mtp.fc.weight": [64, 128])"};
  for (const char* norm : {"norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"})
    shapes.push_back(fmt::format(R"("mtp.{}.weight": [64])", norm));
  for (const auto& [name, sizes] : recorded.expected["tensors"].sorted_members()) {
    const std::string shape = fmt::format("[{}]", fmt::join(integers(sizes), ","));
    shapes.push_back(fmt::format(R"("{}": {})", name, shape));
    if (constexpr std::string_view kLayer = "model.layers.1."; name.starts_with(kLayer))
      shapes.push_back(fmt::format(R"("mtp.layers.0.{}": {})", name.substr(kLayer.size()), shape));
  }
  recorded.folder.write("model.safetensors",
                        safetensors(must(Json::parse("{" + join(shapes, ",") + "}", "shapes"))));
  EXPECT_LE(logit_error(open_on(recorded.folder.path()), recorded.expected), kMaxNmse);

  const formats::ModelFile file = must(models::open_model(recorded.folder.path()));
  EXPECT_EQ(must(file.metadata().integer("qwen35.block_count")), 4);
  EXPECT_EQ(must(file.metadata().integer("qwen35.nextn_predict_layers")), 1);
  for (const char* norm :
       {"nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm", "attn_norm", "attn_q_norm"}) {
    const formats::TensorInfo* const tensor = file.find(fmt::format("blk.3.{}.weight", norm));
    ASSERT_NE(tensor, nullptr) << norm;
    EXPECT_NEAR(*reinterpret_cast<const float*>(must(file.read(*tensor)).data()), 2, 0.25) << norm;
  }
  EXPECT_NE(file.find("blk.3.nextn.eh_proj.weight"), nullptr);
}

}  // namespace
}  // namespace keel::test
