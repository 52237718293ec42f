#include "models/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/byte_order.h"
#include "os/files.h"
#include "support/model_fixture.h"
#include "tensor/codecs.h"
#include "tensor/traits.h"

namespace keel::models {
namespace {

using enum StatusCode;
using test::fails_with;
using test::must;

class ModelTest : public ModelFixture {
 protected:
  Result<Model> create(const test::ModelDraft& draft) { return load_model(draft.write(dir / "m.gguf")); }
  Result<Model> with_key(std::string_view key, formats::MetadataValue value) {
    test::ModelDraft draft = base;
    draft.metadata.set(key, std::move(value));
    return create(draft);
  }

  test::ModelDraft base = test::generate_model({});
};

TEST_F(ModelTest, EveryArchitectureHasTheSameInterface) {
  for (const char* architecture : {"llama", "granite", "gpt2"}) {
    const Model model = must(create(test::generate_model({.architecture = architecture, .kv_heads = 4})));
    const Graph graph = must(model.graph({{{7, 3, 5, 1}}, 20, {{2, 0, 0}}}));
    std::set<std::string> ports;
    for (const Value value : graph.parameters()) {
      const Node& node = graph[value];
      if (node.op == Op::kWeight) {
        EXPECT_EQ(must(model.weight(node)).size(), node.type.bytes()) << node.name;
      } else {
        ports.insert(node.name + " " + to_string(node.type));
      }
    }
    EXPECT_EQ(ports,
              (std::set<std::string>{"tokens I32[7]", "positions I32[7]", "slots I32[7]", "ranges I32[7, 2]",
                                     "page_table I32[5]", "output_rows I32[3]",
                                     "blk.0.k_cache F16[512, 4, 16]", "blk.0.v_cache F16[512, 4, 16]",
                                     "blk.1.k_cache F16[512, 4, 16]", "blk.1.v_cache F16[512, 4, 16]"}));
    EXPECT_EQ(to_string(graph[graph.outputs()[0]].type), "F32[3, 300]");
    EXPECT_EQ(model.weight_bytes(), 4 * model.parameter_count());
    EXPECT_EQ(model.spec().context_is_hard_limit, model.spec().architecture == "gpt2");
  }
}

TEST_F(ModelTest, DeclaresItsCachesAndItsLayers) {
  const Model model = must(create(test::generate_model(test::spec_of_kind("window_hybrid"))));
  const ForwardPass pass = must(model.forward_pass({.length = 101}));
  EXPECT_EQ(pass.window, 100);
  EXPECT_EQ(pass.caches.at("blk.0.delta_state").kind, CacheKind::kRecurrent);
  EXPECT_EQ(pass.caches.at("blk.1.k_cache").kind, CacheKind::kWindow);
  EXPECT_EQ(must(model.forward_pass({.length = 100})).caches.at("blk.1.k_cache").kind, CacheKind::kFull);
  ASSERT_EQ(pass.layer_starts.size(), 3U);
  EXPECT_EQ(pass.graph[pass.layer_starts[1]].name, "blk.1.attn_norm");
  EXPECT_EQ(pass.graph[pass.layer_starts[2]].name, "output_norm");
}

TEST_F(ModelTest, SenselessHybridSettingsAreNamed) {
  for (const auto& [key, value] :
       std::vector<std::pair<std::string, std::uint32_t>>{{"qwen35.ssm.group_count", 3},
                                                          {"qwen35.ssm.inner_size", 63},
                                                          {"qwen35.ssm.conv_kernel", 1},
                                                          {"qwen35.ssm.state_size", 1 << 20},
                                                          {"qwen35.nextn_predict_layers", 2},
                                                          {"qwen35.attention.recurrent_layers", 1}}) {
    test::ModelDraft draft = test::generate_model(test::spec_of_kind("hybrid"));
    draft.metadata.set(key, value);
    EXPECT_TRUE(fails_with(create(draft), kBadData, {key}));
  }
}

TEST_F(ModelTest, ProductsOfOneValueAreAdjacentAndTheLastLayerComputesOnlyWantedRows) {
  const Graph graph =
      must(must(create(test::generate_model({.biases = true}))).graph({{{7, 3, 5, 1}}, 20, {{2, 0, 0}}}));
  std::string order;
  for (const Node& node : graph.nodes()) {
    if (node.name.starts_with("blk.1.") && is_computation(node.op)) {
      order += node.name.substr(6) + (node.extent.id == 1 ? "* " : " ");
    }
  }
  EXPECT_EQ(
      order,
      "attn_norm attn_q attn_k attn_v attn_q_biased attn_k_biased attn_v_biased q_rope k_rope k_store "
      "v_store attn "
      "residual_wanted* attn_wanted* attn_output* attn_output_biased* attn_out* ffn_norm* ffn_gate* ffn_up* "
      "ffn_gate_biased* ffn_up_biased* ffn_act* ffn_down* ffn_down_biased* ffn_out* ");
}

TEST_F(ModelTest, ASenselessCapacityIsNotBlamedOnTheFile) {
  EXPECT_EQ(must(create(base)).graph({{{0, 1, 1, 1}}}).status().code(), kInvalidArgument);
}

TEST_F(ModelTest, NormsOfAnyTypeBecomeF32) {
  test::ModelDraft::Tensor& norm = base.tensor("output_norm.weight");
  norm.type.dtype = DType::kF16;
  norm.bytes.resize(norm.type.bytes());
  quantize(DType::kF16, std::vector(64, 1.5F), norm.bytes.data());
  EXPECT_EQ(weight_values(must(create(base)), norm.name), std::vector(64, 1.5F));
}

TEST_F(ModelTest, GeneratedWeightsOfEveryTypeKeepActivationsNearOne) {
  for (const DTypeInfo& type : all_dtypes()) {
    if (!is_gguf_type(type.dtype)) continue;
    if (type.dtype == DType::kI32) continue;
    const Model model = must(
        create(test::generate_model({.type = type.dtype, .layers = 1, .hidden_size = 256, .ffn_size = 32})));
    EXPECT_EQ(model.file().find("blk.0.attn_q.weight")->type_name(), type.name);
    const std::vector<float> w = weight_values(model, "blk.0.attn_q.weight");
    EXPECT_NEAR(std::inner_product(w.begin(), w.end(), w.begin(), 0.0) / 256, 1, 0.4) << type.name;
    EXPECT_NEAR(std::accumulate(w.begin(), w.end(), 0.0) / 256 / 16, 0, 0.15) << type.name;
  }
}

TEST_F(ModelTest, TensorsMustBeExactlyThoseOfTheArchitecture) {
  const auto with_tensor = [&](std::string_view name, const Shape& shape) {
    test::ModelDraft draft = base;
    draft.fill(name, shape, 1);
    return create(draft);
  };
  EXPECT_TRUE(fails_with(with_tensor("blk.1.attn_k.weight", {64, 32}), kBadData,
                         {"m.gguf", "blk.1.attn_k.weight", "wrong shape", "[64, 32]", "[32, 64]"}));
  EXPECT_TRUE(fails_with(with_tensor("token_embd.weight", {299, 64}), kBadData, {"[300, 64]"}));
  EXPECT_TRUE(fails_with(with_tensor("rope_freqs.weight", {7}), kBadData, {"rope_freqs.weight", "[8]"}));
  EXPECT_TRUE(fails_with(with_tensor("blk.0.attn_q_norm.weight", {16}), kUnsupported,
                         {"no use for tensor blk.0.attn_q_norm.weight"}));
  EXPECT_TRUE(test::is_ok(with_tensor("output_norm.weight", {1, 64})));
  EXPECT_TRUE(fails_with(with_key("llama.block_count", 1U), kUnsupported, {"no use for tensor blk.1."}));
  EXPECT_TRUE(
      fails_with(with_key("llama.block_count", 1U << 16), kBadData, {"blk.2.attn_norm.weight is missing"}));

  base.tensor("blk.0.ffn_up.weight").type.dtype = DType::kI32;
  EXPECT_TRUE(fails_with(create(base), kUnsupported, {"blk.0.ffn_up.weight", "I32"}));
  base.tensors.clear();
  EXPECT_TRUE(fails_with(create(base), kBadData, {"vocabulary-only"}));
  base = test::generate_model({.architecture = "gpt2"});
  base.erase("blk.1.ffn_up.bias");
  EXPECT_TRUE(fails_with(create(base), kBadData, {"blk.1.ffn_up.bias is missing"}));
}

TEST_F(ModelTest, SenselessHyperparametersAreNamed) {
  const std::pair<std::string, formats::MetadataValue> cases[] = {
      {"block_count", 0U},
      {"block_count", "two"},
      {"embedding_length", -64},
      {"context_length", UINT64_MAX},
      {"attention.head_count", 0U},
      {"attention.head_count", std::vector<std::int32_t>{}},
      {"attention.head_count_kv", 3U},
      {"attention.key_length", 1U << 30},
      {"attention.layer_norm_rms_epsilon", NAN},
      {"attention.layer_norm_rms_epsilon", -1.0F},
      {"attention.scale", INFINITY},
      {"rope.dimension_count", 15U},
      {"rope.dimension_count", 1U << 30},
      {"rope.freq_base", 0.0F},
      {"rope.scaling.factor", -2.0F}};
  for (const auto& [key, value] : cases)
    EXPECT_TRUE(fails_with(with_key("llama." + key, value), kBadData, {"llama." + key}));
  EXPECT_TRUE(test::is_ok(with_key("llama.attention.head_count", std::vector{4, 4})));
  base.metadata.erase("llama.feed_forward_length");
  EXPECT_TRUE(fails_with(create(base), kNotFound, {"llama.feed_forward_length is missing"}));
}

TEST_F(ModelTest, WhatKeelDoesNotRunIsRefusedByName) {
  const std::tuple<std::string_view, formats::MetadataValue, std::string_view> cases[] = {
      {"general.type", "adapter", "LoRA adapter"},
      {"general.type", "imatrix", "importance matrix"},
      {"general.architecture", "clip", "projector"},
      {"general.architecture", "mamba", "architecture 'mamba'"},
      {"llama.pooling_type", 4U, "rerankers"},
      {"llama.attention.value_length", 8U, "different sizes"},
      {"llama.feed_forward_length", std::vector{96, 32}, "layers of different sizes"},
      {"llama.attn_logit_softcapping", 30.0F, "capping"},
      {"llama.rope.scaling.type", "dynamic", "dynamic"}};
  for (const auto& [key, value, phrase] : cases) {
    EXPECT_TRUE(fails_with(with_key(key, value), kUnsupported, {"m.gguf", phrase}));
    const std::string bytes = contents(dir / "m.gguf");
    EXPECT_TRUE(
        fails_with(check_gguf_prefix(std::as_bytes(std::span(bytes)).first(16384)), kUnsupported, {phrase}));
  }
}

TEST_F(ModelTest, RopeKeysOfGguf) {
  const auto first_frequency = [&] { return weight_values(must(create(base)), "rope.frequencies").at(0); };
  base.metadata.set("llama.rope.scaling.factor", 0.0F);
  EXPECT_EQ(first_frequency(), 1.0F);
  base.metadata.erase("llama.rope.scaling.factor");
  base.metadata.set("llama.rope.scale_linear", 4.0F);
  EXPECT_EQ(first_frequency(), 0.25F);
  base.fill("rope_freqs.weight", {8}, 2);
  EXPECT_EQ(first_frequency(), 0.125F);
  base.metadata.set("llama.rope.scaling.type", "none");
  EXPECT_EQ(first_frequency(), 0.5F);
  base.fill("rope_freqs.weight", {8}, -1);
  EXPECT_TRUE(fails_with(must(create(base)).weight({.name = "rope.frequencies"}), kBadData, {"rope_freqs"}));

  base = test::generate_model({.architecture = "granite"});
  const Graph graph = must(must(with_key("granite.rope.scaling.finetuned", false)).graph({}));
  EXPECT_EQ(std::ranges::count(graph.nodes(), Op::kRope, &Node::op), 0);
}

TEST_F(ModelTest, APrefixIsJudgedByWhatItHolds) {
  std::string bytes = contents(base.write(dir / "m.gguf"));
  const auto check = [&](std::size_t size) {
    return check_gguf_prefix(std::as_bytes(std::span(bytes)).first(size));
  };
  for (std::size_t size = 0; size < 12000; size += size < 64 ? 1 : 197)
    EXPECT_TRUE(test::is_ok(check(size))) << size;

  // The type follows the name, the rank and two sizes.
  const std::string_view name = "blk.1.ffn_down.weight";
  store<std::uint32_t>(&bytes[bytes.find(name) + name.size() + 20], 25, std::endian::little);
  EXPECT_TRUE(fails_with(check(12000), kUnsupported, {name, "I16"}));
  for (const std::string& shard : base.write_shards(dir / "s", 2)) {
    bytes = contents(shard);
    EXPECT_TRUE(test::is_ok(check(12000)));
  }
  base.metadata.set("general.architecture", "mamba");
  bytes = contents(base.write(dir / "m.gguf"));
  EXPECT_TRUE(fails_with(check(300), kUnsupported, {"mamba"}));
  bytes = "<html>";
  EXPECT_TRUE(fails_with(check(6), kBadData, {"web page"}));
}

}  // namespace
}  // namespace keel::models
