// Compares Keel with values from transformers, which `scripts/oracle --record` writes in this folder.

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/strings.h"
#include "formats/json.h"
#include "keel/engine/context.h"
#include "keel/engine/fetch.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel {
namespace {

using formats::Json;
using test::must;

constexpr double kMaxNmse = 1e-5;
constexpr double kMaxNmseOfBf16 = 2e-4;  // With activations rounded to BF16, as in the agreement tests.

std::vector<std::int32_t> integers(const Json& array) {
  std::vector<std::int32_t> numbers;
  for (const Json& number : array.elements())
    numbers.push_back(static_cast<std::int32_t>(number.integer().value()));
  return numbers;
}

template <class T>
void append_little_endian(T value, std::string& out) {
  out.resize(out.size() + sizeof(T));
  store(&out[out.size() - sizeof(T)], value, std::endian::little);
}

/// The formula of tools/oracle/tiny.py.
float noise(std::uint64_t tensor, std::uint64_t element) {
  std::uint64_t state = ((tensor << 32) + element) * 0x9E3779B97F4A7C15;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return static_cast<float>(state >> 48) * 0x1p-17F - 0.25F;
}

std::string safetensors(const Json& shapes) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, sizes] : shapes.members()) {
    std::vector<std::string> shape;
    std::uint64_t count = 1;
    for (const std::int32_t size : integers(sizes)) {
      shape.push_back(std::to_string(size));
      count *= size;
    }
    const float centre = shape.size() == 1 && name.ends_with(".weight") ? 1 : 0;
    const std::size_t begin = data.size();
    for (std::uint64_t i = 0; i < count; ++i) append_little_endian(centre + noise(entries.size(), i), data);
    entries.push_back(fmt::format(R"("{}":{{"dtype":"F32","shape":[{}],"data_offsets":[{},{}]}})", name,
                                  join(shape, ","), begin, data.size()));
  }
  const std::string header = "{" + join(entries, ",") + "}";
  std::string file;
  append_little_endian<std::uint64_t>(header.size(), file);
  return file + header + data;
}

/// The normalized mean squared error of the recorded logits, with `pass_tokens` tokens at a time.
double logit_error(const Model& model, const Json& expected, std::int32_t pass_tokens) {
  std::vector<BatchItem> batch;
  for (const Token token : integers(expected["tokens"]))
    batch.push_back({.token = token, .wants_logits = true});
  const auto stride = static_cast<std::size_t>(expected["stride"].integer().value_or(1));
  double error = 0;
  double energy = 0;
  Context context = must(Context::create(model, {.length = 64, .pass_tokens = pass_tokens}));
  must(context.decode(batch, [&](std::size_t position, std::span<const float> logits) {
    std::size_t token = 0;
    for (const Json& entry : expected["logits"][std::to_string(position)].elements()) {
      if (token >= logits.size()) return Status(StatusCode::kOutOfRange, "too few logits");
      const double wanted = entry.real().value();
      error += (logits[token] - wanted) * (logits[token] - wanted);
      energy += wanted * wanted;
      token += stride;
    }
    return Status();
  }));
  return error / energy;
}

std::string greedy_text(const Model& model, std::string_view prompt, std::int64_t count) {
  Context context = must(Context::create(model, {.length = 64}));
  Sampler sampler = must(Sampler::create({.temperature = 0}));
  std::vector<BatchItem> batch;
  for (const Token token : must(model.tokenize(prompt))) batch.push_back({.token = token});
  std::vector<Token> tokens;
  while (std::ssize(tokens) < count) {
    batch.back().wants_logits = true;
    must(context.decode(batch, [&](std::size_t, std::span<const float> logits) {
      tokens.push_back(must(sampler.sample(logits)));
      return Status();
    }));
    if (std::ranges::count(model.info().end_tokens, tokens.back()) > 0) break;
    batch = {{.token = tokens.back()}};
  }
  return must(model.detokenize(tokens));
}

/// The hub's model has BF16 weights, which this instruction set multiplies with BF16 activations.
bool rounds_to_bf16(const Model& model) {
  return std::ranges::any_of(model.info().devices.front().properties,
                             [](const auto& property) { return property.second == "avx512-bf16"; });
}

class TinyModel : public ::testing::TestWithParam<std::string> {};

TEST_P(TinyModel, GivesTheLogitsOfTransformers) {
  const std::string recorded = KEEL_RECORDED "/" + GetParam();
  const Json expected = must(Json::read(recorded + "/expected.json"));
  const test::TempDir folder;
  std::filesystem::copy_file(recorded + "/config.json", folder / "config.json");
  folder.write("model.safetensors", safetensors(expected["tensors"]));
  for (const char* device : {"reference", "cpu"}) {
    const Model model = must(Model::open(folder.path(), {.devices = {must(DeviceSpec::parse(device))}}));
    EXPECT_LE(logit_error(model, expected, 64), kMaxNmse) << device << ", as one batch";
    EXPECT_LE(logit_error(model, expected, 1), kMaxNmse) << device << ", token by token";
  }
}

INSTANTIATE_TEST_SUITE_P(, TinyModel, ::testing::Values("llama", "llama3", "granite", "gpt2"),
                         [](const auto& test) { return test.param; });

TEST(HubModel, GivesTheTokensLogitsAndTextOfTransformers) {
  const Json expected = must(Json::read(KEEL_RECORDED "/hub_model.json"));
  const Result<std::string> path = fetch_model(expected["model"].string().value());
  for (const char* sign : {"no complete answer", "offline mode", "does not serve"}) {
    if (path.status().message().find(sign) != std::string_view::npos) GTEST_SKIP() << path.status().message();
  }
  const Model model = must(Model::open(must(path)));
  EXPECT_EQ(must(model.tokenize(expected["text"].string().value())), integers(expected["text_tokens"]));
  if (rounds_to_bf16(model)) {
    EXPECT_LE(logit_error(model, expected, 64), kMaxNmseOfBf16);
    const ModelOptions finer{.devices = {must(DeviceSpec::parse("cpu:isa=avx512-vnni"))}};
    EXPECT_LE(logit_error(must(Model::open(must(path), finer)), expected, 64), kMaxNmse);
  } else {
    EXPECT_LE(logit_error(model, expected, 64), kMaxNmse);
  }
  ASSERT_FALSE(expected["greedy"].members().empty());
  for (const auto& [prompt, text] : expected["greedy"].members()) {
    EXPECT_EQ(greedy_text(model, prompt, expected["greedy_tokens"].integer().value()), text.string().value());
  }
}

}  // namespace
}  // namespace keel
