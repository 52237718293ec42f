// The cases of whole layers: small ones for every type, and large ones with the sizes of real models.

#include <fmt/core.h>

#include "base/checked.h"
#include "conformance/layers.h"

namespace keel::conformance {
namespace {

/// "1+300,40+0": the tokens of each sequence, and those before them.
std::string describe(const Steps& steps) {
  if (steps.size() > 8) return fmt::format("{}-sequences", steps.size());
  std::string text;
  for (const auto [tokens, earlier] : steps)
    text += fmt::format("{}{}+{}", text.empty() ? "" : ",", tokens, earlier);
  return text.empty() ? "random-slots" : text;
}

void add_experts(GraphCases& cases, std::string_view kind, const ExpertsLayer& layer, std::int64_t tokens) {
  constexpr std::array kGates = {"two-matrices", "one-matrix", "clamped"};
  cases.push_back({fmt::format("{}/experts/{}/{}/{}", kind, info(layer.dtype).name,
                               to_string(Sizes{tokens, layer.used, layer.experts, layer.rows, layer.depth}),
                               kGates[static_cast<int>(layer.gate)]),
                   2 * rounding_tolerance(layer.dtype),
                   [=](ScenarioBuilder& b) { return std::vector{gated_experts(b, layer, tokens)}; }});
}

void add_attention(GraphCases& cases, std::string_view kind, const AttentionLayer& layer,
                   const Steps& steps) {
  cases.push_back({fmt::format("{}/attention/{}/{}/{}", kind, info(layer.cache).name,
                               to_string(Sizes{layer.heads, layer.groups, layer.key_size, layer.value_size}),
                               describe(steps)),
                   kSumTolerance,
                   [=](ScenarioBuilder& b) { return std::vector{paged_sequences(b, layer, steps)}; }});
}

void add_mixer(GraphCases& cases, std::string_view kind, const MixerLayer& layer, const Steps& steps) {
  constexpr std::array kNames = {"delta-net", "tiled-delta-net", "mamba", "short-conv"};
  cases.push_back(
      {fmt::format("{}/{}/F32/{}/{}", kind, kNames[static_cast<int>(layer.kind)],
                   to_string(Sizes{layer.key_heads, layer.heads, layer.key_size, layer.value_size}),
                   describe(steps)),
       kSumTolerance, [=](ScenarioBuilder& b) { return std::vector{recurrent_mixer(b, layer, steps)}; }});
}

void add_large_matmul(GraphCases& cases, DType dtype, std::int64_t tokens, std::int64_t rows,
                      std::int64_t depth) {
  cases.push_back({fmt::format("large/matmul/{}/{}", info(dtype).name, to_string(Sizes{tokens, rows, depth})),
                   2 * rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
                     const Value x = b.activations(b.tokens(tokens), Sizes{depth});
                     const Value normed = b.rms_norm(x, random_vector(b, depth), 1e-5F);
                     return std::vector{b.matmul(normed, random_matrix(b, dtype, rows, depth))};
                   }});
}

}  // namespace

void add_layer_cases(GraphCases& cases) {
  using enum ExpertsLayer::Gate;
  using enum MixerLayer::Kind;
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kQ4_K, DType::kQ6_K, DType::kMXFP4}) {
    const auto depth = round_up<std::int64_t>(75, info(dtype).block_size);
    for (const std::int64_t tokens : {1, 5, 90}) {
      add_experts(cases, "layer", {dtype, 6, 3, 21, depth, kTwoMatrices}, tokens);
      add_experts(cases, "layer", {dtype, 6, 2, 32, depth, kOneMatrix}, tokens);
      add_experts(cases, "layer", {dtype, 3, 2, 40, depth, kClampedWithBiases}, tokens);
    }
  }
  for (const DType cache : {DType::kF16, DType::kQ8_0}) {
    for (const AttentionLayer& layer :
         {AttentionLayer{cache, 6, 2, 64, 64}, {cache, 2, 1, 256, 256}, {cache, 5, 1, 576, 512}})
      add_attention(cases, "layer", layer, {{1, 300}, {23, 20}, {2, 0}, {1, 40}});
  }
  for (const MixerLayer::Kind kind : {kDeltaNet, kTiledDeltaNet, kMamba, kShortConv}) {
    for (const Steps& steps : {Steps{}, Steps{{1}}, Steps{{1}, {6}, {2}, {1}}, Steps(70)})
      add_mixer(cases, "layer", {kind, 2, 4, 10, 24}, steps);
  }
}

void add_large_cases(GraphCases& cases) {
  using enum DType;
  // More panels than a card has multiprocessors; rows that are staged in pieces; and a head that is expanded
  // in pieces.
  for (const std::int64_t tokens : {1, 4, 40}) {
    for (const DType dtype : {kQ4_0, kQ4_K, kQ6_K, kF16})
      add_large_matmul(cases, dtype, tokens, tokens == 40 ? 1024 : 4608, 4096);
    for (const DType dtype : {kQ4_K, kBF16}) add_large_matmul(cases, dtype, tokens, 96, 28672);
  }
  add_large_matmul(cases, kQ4_0, 65, 65600, 1024);
  for (const std::int64_t tokens : {1, 48}) {
    add_experts(cases, "large", {kQ4_K, 16, 8, 384, 2048}, tokens);
    add_experts(cases, "large", {kMXFP4, 512, 10, 32, 512, ExpertsLayer::Gate::kClampedWithBiases}, tokens);
  }
  for (const DType cache : {kF16, kQ8_0}) {
    add_attention(cases, "large", {cache, 8, 2, 128, 128}, {{1, 33000}});
    add_attention(cases, "large", {cache, 8, 2, 128, 128}, {{1, 3000}, {130, 500}, {1, 17}, {4, 1200}});
    add_attention(cases, "large", {cache, 8, 2, 128, 128}, Steps(40, {1, 200}));
    add_attention(cases, "large", {cache, 4, 2, 256, 256}, {{1, 2000}, {40, 300}});
    add_attention(cases, "large", {cache, 8, 1, 512, 512}, {{1, 2000}, {9, 300}});
    add_attention(cases, "large", {cache, 20, 1, 576, 512}, {{1, 2000}, {5, 300}});
  }
  for (const Steps& steps : {Steps{{1}}, Steps{{1}, {12}, {1}}}) {
    add_mixer(cases, "large", {MixerLayer::Kind::kDeltaNet, 16, 32, 128, 128}, steps);
    add_mixer(cases, "large", {MixerLayer::Kind::kMamba, 1, 64, 128, 64}, steps);
  }
}

}  // namespace keel::conformance
