// A model whose matrices are rotated, or have scales, gives the logits of the plain model.

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <set>

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class MatrixExtras : public ::testing::Test {
 protected:
  static constexpr std::int64_t kRun = 32;

  std::vector<float> logits(const ModelDraft& draft, std::string_view devices = "cpu",
                            ModelOptions options = {}) {
    return prompt_then_steps(
        open_on(draft.write(folder / fmt::format("{}.gguf", ++files)), devices, std::move(options)));
  }

  static bool is_projection(const ModelDraft::Tensor& tensor) {
    const auto has = [&](std::string_view word) { return tensor.name.find(word) != std::string::npos; };
    return tensor.type.shape.rank() > 1 && !has("conv") && !has("_b.") && !has("token_embd");
  }
  static float sign_of(std::size_t column) { return column * column % 7 < 2 ? -1 : 1; }

  /// Folds the signs and the transform into each row. With `regroups`, the value heads first go into groups.
  static void rotate_rows(ModelDraft& draft, const std::string& name, bool regroups) {
    const Shape shape = draft.tensor(name).type.shape;
    const std::vector<float> plain = draft.values(name);
    std::vector<float> rotated(plain.size());
    const auto width = static_cast<std::size_t>(shape.row_size());
    for (std::size_t i = 0; i < plain.size(); ++i) {
      for (std::size_t j = 0; j < kRun; ++j) {
        const std::size_t column = i % width / kRun * kRun + j;
        const std::size_t source = regroups ? (column / 16 % 2 * 2 + column / 32) * 16 + column % 16 : column;
        const float sign = (std::popcount(i % kRun & j) % 2 == 0 ? 1.0F : -1.0F) * sign_of(column);
        rotated[i] += sign * plain[i - i % width + source] / std::sqrt(float{kRun});
      }
    }
    draft.set(name, shape, rotated);
  }

  static ModelDraft rotated(ModelDraft draft, bool is_tied) {
    std::vector<std::string> names;
    std::set<std::int32_t> widths;
    for (const ModelDraft::Tensor& tensor : draft.tensors) {
      if (!is_projection(tensor) || tensor.type.shape.row_size() % kRun != 0) continue;
      names.push_back(tensor.name);
      widths.insert(static_cast<std::int32_t>(tensor.type.shape.row_size()));
    }
    for (const std::string& name : names) rotate_rows(draft, name, name.ends_with("ssm_out.weight"));
    rotate_rows(draft, "token_embd.weight", false);
    std::vector<std::int32_t> signs;
    for (const std::int32_t width : widths) {
      for (std::int32_t column = 0; column < width; ++column)
        signs.push_back(static_cast<std::int32_t>(sign_of(column)));
    }
    const std::pair<std::string, formats::MetadataValue> keys[] = {
        {"version", is_tied ? 2U : 1U},
        {"tied_output", is_tied},
        {"block_size", std::uint32_t{kRun}},
        {"transform", "normalized-sylvester-walsh-hadamard"},
        {"axis", "input-last-dimension"},
        {"sign_mode", "explicit"},
        {"weight_names", names},
        {"inverse_weight_names", std::vector<std::string>{"token_embd.weight"}},
        {"sign_widths", std::vector(widths.begin(), widths.end())},
        {"sign_values", signs},
        {"gdn_v_grouped", true}};
    for (const auto& [key, value] : keys) draft.metadata.set("prism.hadamard." + key, value);
    return draft;
  }

  const TempDir folder;
  int files = 0;
};

TEST_F(MatrixExtras, ARotationIsUndone) {
  for (const std::string kind : {"dense", "hybrid", "latent"}) {
    ModelSpec spec = spec_of_kind(kind);
    spec.tied = kind == "dense";
    const ModelDraft plain = generate_model(spec);
    const std::vector<float> expected = logits(plain);
    EXPECT_LT(normalized_error(logits(rotated(plain, spec.tied)), expected), 1e-6) << kind;
    EXPECT_LT(normalized_error(logits(rotated(plain, spec.tied), "cpu,cpu", {.split = SplitMode::kTensor}),
                               expected),
              1e-6)
        << kind;
  }
}

TEST_F(MatrixExtras, ARotationThatDoesNotFitIsRefused) {
  const ModelDraft whole = rotated(generate_model({.tied = false}), false);
  const auto with = [&](const std::string& key, formats::MetadataValue value) {
    ModelDraft draft = whole;
    draft.metadata.set("prism.hadamard." + key, std::move(value));
    return Model::open(draft.write(folder / "bad.gguf"));
  };
  using enum StatusCode;
  EXPECT_TRUE(fails_with(with("block_size", 24U), kBadData, {"power of two"}));
  EXPECT_TRUE(fails_with(with("block_size", 64U), kBadData, {"does not divide", "ffn_down"}));
  EXPECT_TRUE(fails_with(with("sign_widths", std::vector{160}), kBadData, {"width 64"}));
  EXPECT_TRUE(fails_with(with("sign_widths", std::vector{64, 64}), kBadData, {"sign_widths"}));
  EXPECT_TRUE(fails_with(with("weight_names", std::vector<std::string>{"output_norm.weight"}), kUnsupported,
                         {"output_norm"}));
  EXPECT_TRUE(fails_with(with("transform", "fourier"), kUnsupported, {"fourier"}));
  EXPECT_TRUE(fails_with(with("shuffle", 1U), kUnsupported, {"prism.hadamard.shuffle"}));
}

TEST_F(MatrixExtras, EachMatrixAndExpertHasItsOwnScale) {
  for (const std::string kind : {"hybrid", "latent"}) {
    const ModelDraft plain = generate_model(spec_of_kind(kind));
    ModelDraft scaled = plain;
    for (const ModelDraft::Tensor& tensor : plain.tensors) {
      if (!is_projection(tensor)) continue;
      const std::int64_t count = tensor.type.shape.rank() == 3 ? tensor.type.shape[0] : 1;
      std::vector<float> scales;
      scales.reserve(count);
      for (std::int64_t i = 0; i < count; ++i)
        scales.push_back(std::ldexp(1.0F, static_cast<int>(i + std::ssize(tensor.name) % 5)));
      std::vector<float> values = scaled.values(tensor.name);
      for (std::size_t i = 0; i < values.size(); ++i) values[i] /= scales[i * scales.size() / values.size()];
      const std::string stem = tensor.name.substr(0, tensor.name.rfind('.'));
      scaled.set(tensor.name, tensor.type.shape, values);
      scaled.set(stem + ".scale", {count}, scales);
      scaled.set(stem + ".input_scale", {count}, scales);
    }
    EXPECT_TRUE(same_bits(logits(scaled), logits(plain))) << kind;
  }
}

}  // namespace
}  // namespace keel::test
