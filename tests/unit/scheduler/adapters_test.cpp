#include <cmath>
#include <filesystem>
#include <map>

#include "generator_helpers.h"
#include "support/safetensors_writer.h"

namespace keel::test {
namespace {

class Adapters : public ::testing::Test {
 protected:
  /// An adapter for every matrix that takes one, with an alpha of 6.
  static ModelDraft adapter_for(const ModelDraft& model, std::int64_t rank, std::uint64_t seed) {
    ModelDraft adapter;
    adapter.metadata.set("general.type", "adapter");
    adapter.metadata.set("general.architecture", must(model.metadata.string("general.architecture")));
    adapter.metadata.set("adapter.type", "lora");
    adapter.metadata.set("adapter.lora.alpha", 6.0F);
    for (const auto& [name, type, bytes] : model.tensors) {
      const int last = type.shape.rank() - 1;
      const auto has = [&name = name](std::string_view word) { return name.find(word) != std::string::npos; };
      if (last == 0 || !has(".weight") || has("conv.") || has("conv1d") || has("k_b.") || has("v_b.") ||
          has("norm") || has("per_layer_token") || has("gate_inp"))
        continue;
      Shape a = type.shape;
      Shape b = has("token_embd") ? Shape{a[1], 0} : a;
      a[has("token_embd") ? last : last - 1] = b[last] = rank;
      adapter.add_noise(seed, name + ".lora_a", {DType::kF16, a}, 0, 0.1F);
      adapter.add_noise(seed, name + ".lora_b", {DType::kF32, b}, 0, 0.05F);
    }
    return adapter;
  }

  static void merge(ModelDraft& model, ModelDraft adapter, float scale) {
    for (const auto& [full, type, bytes] : adapter.tensors) {
      if (!full.ends_with(".lora_b")) continue;
      const std::string name = full.substr(0, full.rfind('.'));
      const Shape shape = model.tensor(name).type.shape;
      const std::vector<float> a = adapter.values(name + ".lora_a");
      const std::vector<float> b = adapter.values(full);
      std::vector<float> values = model.values(name);
      const std::int64_t rank = type.shape.row_size();
      const std::int64_t width = shape.row_size();
      for (std::int64_t i = 0; i < std::ssize(values) * rank; ++i) {
        const auto [row, column, k] = std::tuple(i / rank / width, i / rank % width, i % rank);
        const std::int64_t expert = row / shape[shape.rank() - 2];
        const float change = name == "token_embd.weight"
                                 ? a[row * rank + k] * b[column * rank + k]
                                 : b[row * rank + k] * a[(expert * rank + k) * width + column];
        values[i / rank] += change * scale * 6 / static_cast<float>(rank);
      }
      model.set(name, shape, values);
    }
  }

  std::string write(const ModelDraft& draft) { return draft.write(folder / fmt::format("{}.gguf", ++files)); }

  /// The same adapter in a PEFT folder, for a llama with heads of 16 values.
  std::string write_peft(ModelDraft adapter, const std::string& config, std::vector<SavedTensor> saved = {}) {
    const std::map<std::string, std::string> modules = {
        {"attn_q", "self_attn.q_proj"},      {"attn_k", "self_attn.k_proj"}, {"attn_v", "self_attn.v_proj"},
        {"attn_output", "self_attn.o_proj"}, {"ffn_gate", "mlp.gate_proj"},  {"ffn_up", "mlp.up_proj"},
        {"ffn_down", "mlp.down_proj"}};
    for (const auto& [name, type, bytes] : adapter.tensors) {
      const std::string letter = name.ends_with('a') ? "A" : "B";
      const std::vector<float> values = adapter.values(name);
      std::vector<float> moved = values;
      Shape shape = type.shape;
      std::string key = "lm_head.lora_" + letter + ".weight";
      if (name.starts_with("blk.")) {
        const std::string stem = name.substr(6, name.find('.', 6) - 6);
        key = fmt::format("model.layers.{}.{}.lora_{}.weight", name[4], modules.at(stem), letter);
        for (std::int64_t i = 0;
             letter == "B" && (stem == "attn_q" || stem == "attn_k") && i < std::ssize(values); ++i) {
          const std::int64_t row = i / shape[1];
          moved[(row / 16 * 16 + row % 16 / 2 + row % 2 * 8) * shape[1] + i % shape[1]] = values[i];
        }
      } else if (name.starts_with("token_embd")) {
        key = "model.embed_tokens.lora_embedding_" + letter;
        for (std::int64_t i = 0; letter == "A" && i < std::ssize(values); ++i)
          moved[i % shape[1] * shape[0] + i / shape[1]] = values[i];
        if (letter == "A") shape = {shape[1], shape[0]};
      }
      saved.push_back(saved_floats("base_model.model." + key, shape, moved));
    }
    const std::string name = std::to_string(++files);
    std::filesystem::create_directory(folder / name);
    folder.write(name + "/adapter_model.safetensors", safetensors_of(saved));
    folder.write(name + "/adapter_config.json",
                 R"({"peft_type": "LORA", "bias": "none", "modules_to_save": null, )" + config + "}");
    return folder / name;
  }

  Model with(std::vector<AdapterOptions> adapters) {
    return open_on(base_path, "cpu:threads=2", {.adapters = std::move(adapters)});
  }

  const TempDir folder;
  int files = 0;
  const ModelDraft base = generate_model({.tied = false});
  const std::string base_path = write(base);
  const std::string first = write(adapter_for(base, 3, 1));
  const std::string second = write(adapter_for(base, 8, 2));
};

TEST_F(Adapters, GiveTheLogitsOfMergedWeightsInEveryKindOfLayer) {
  for (const std::string& kind : with_layer_kinds({"dense", "hybrid"})) {
    ModelDraft draft = generate_model(spec_of_kind(kind));
    ModelOptions options;
    const std::string path = write(draft);
    for (const auto& [rank, scale] : {std::pair{3, 1.0F}, {8, -0.5F}}) {
      const ModelDraft adapter = adapter_for(draft, rank, rank);
      options.adapters.push_back({write(adapter), scale});
      merge(draft, adapter, scale);
    }
    const std::vector<float> expected = prompt_then_steps(open_on(write(draft)));
    EXPECT_GT(normalized_error(prompt_then_steps(open_on(path)), expected), 1e-3) << kind;
    EXPECT_LT(normalized_error(prompt_then_steps(open_on(path, "cpu", options)), expected), 1e-6) << kind;
    options.split = SplitMode::kTensor;
    EXPECT_LT(normalized_error(prompt_then_steps(open_on(path, "cpu,cpu", options)), expected), 1e-6) << kind;
  }
}

TEST_F(Adapters, APeftFolderIsTheSameAdapter) {
  const std::vector<float> expected = prompt_then_steps(with({{first}}));
  for (const char* config :
       {R"("lora_alpha": 6)", R"("lora_alpha": 3.4641016, "use_rslora": true)",
        R"("lora_alpha": 1, "alpha_pattern": {"proj": 9, "\\w+_proj|lm_head|embed_tokens": 6})"}) {
    EXPECT_LT(
        normalized_error(prompt_then_steps(with({{write_peft(adapter_for(base, 3, 1), config)}})), expected),
        1e-7)
        << config;
  }
}

TEST_F(Adapters, ASavedEmbeddingMustBeTheModelsOwn) {
  ModelDraft model = base;
  std::vector<float> rows = model.values("token_embd.weight");
  const auto open = [&] {
    const SavedTensor copy = saved_floats("base_model.model.model.embed_tokens.base_layer.weight",
                                          model.tensor("token_embd.weight").type.shape, rows);
    return Model::open(base_path, {.adapters = {{write_peft(adapter_for(base, 3, 1), R"("r": 3)", {copy})}}});
  };
  for (float& value : rows) value *= 1.1F;
  EXPECT_TRUE(is_ok(open()));
  std::reverse(rows.end() - 64, rows.end());
  EXPECT_TRUE(fails_with(open(), StatusCode::kUnsupported, {"token 299"}));
}

TEST_F(Adapters, PeftJoinsTheExpertsOfATargetedParameter) {
  const ModelDraft model = generate_model(spec_of_kind("latent"));
  ModelDraft adapter = adapter_for(model, 3, 1);
  std::erase_if(adapter.tensors, [](const auto& each) {
    return !each.name.starts_with("blk.1.") || each.name.find("_exps") == std::string::npos;
  });
  const auto name_of = [](const char* role, char letter) {
    return fmt::format("blk.1.ffn_{}_exps.weight.lora_{}", role, letter);
  };
  adapter.set(name_of("up", 'a'), adapter.tensor(name_of("gate", 'a')).type.shape,
              adapter.values(name_of("gate", 'a')));
  std::vector<SavedTensor> saved;
  const auto save = [&](const std::string& wrapper, std::initializer_list<const char*> roles) {
    const Shape a = adapter.tensor(name_of(*roles.begin(), 'a')).type.shape;
    const std::int64_t columns = a[0] * a[1];
    std::vector<float> joined;
    for (const char* role : roles) {
      const std::vector<float> b = adapter.values(name_of(role, 'b'));
      for (std::int64_t i = 0; i < std::ssize(b); ++i)
        joined.push_back(b[i % a[0] * b.size() / a[0] + i / a[0]]);
    }
    const std::string key = "base_model.model.model.layers.1.mlp." + wrapper;
    saved.push_back(
        saved_floats(key + ".lora_A.weight", {columns, a[2]}, adapter.values(name_of(*roles.begin(), 'a'))));
    saved.push_back(saved_floats(key + ".lora_B.weight", {std::ssize(joined) / columns, columns}, joined));
  };
  save("experts.base_layer", {"gate", "up"});
  save("experts", {"down"});
  folder.write("peft/adapter_model.safetensors", safetensors_of(saved));
  folder.write(
      "peft/adapter_config.json",
      R"({"peft_type": "LORA", "lora_alpha": 6, "target_parameters": ["down_proj", "gate_up_proj"]})");
  const auto logits_with = [path = write(model)](std::vector<AdapterOptions> adapters) {
    return prompt_then_steps(open_on(path, "cpu", {.adapters = std::move(adapters)}));
  };
  const std::vector<float> expected = logits_with({{write(adapter)}});
  EXPECT_NE(logits_with({}), expected);
  EXPECT_EQ(logits_with({{folder / "peft"}}), expected);
}

TEST_F(Adapters, RequestsChooseTheirOwnAndShareNoPrompt) {
  const std::vector<float> mixes[] = {{}, {0, 0}, {0, 1}, {0.5F, 2}};
  std::vector<GenerationRequest> requests;
  std::vector<Answer> expected;
  for (const std::vector<float>& mix : mixes) {
    requests.push_back(probing_request(some_tokens(200), 6));
    expected.push_back(lone_answer(
        with({{first, mix.empty() ? 1 : mix[0]}, {second, mix.empty() ? 0 : mix[1]}}), requests.back()));
    requests.back().adapter_scales = mix;
  }
  EXPECT_TRUE(expected[1] == lone_answer(with({}), probing_request(some_tokens(200), 6)));
  EXPECT_FALSE(expected[1] == expected[2]);

  const Model model = with({{first}, {second, 0}});
  const ContextOptions options = {.sequences = 4, .cache_folder = folder / "cache"};
  {
    Generator generator = must(Generator::create(model, options));
    EXPECT_TRUE(answers_to(generator, requests) == expected);
    requests[0].adapter_scales = {1, 0};
    for (std::size_t i = 0; i < requests.size(); ++i) {
      const Answer again = answer_to(generator, requests[i]);
      EXPECT_TRUE(again == expected[i] && again.reused == 199) << i;
    }
  }
  // The same from the disk, where other scales and other adapters find nothing.
  Generator restarted = must(Generator::create(model, options));
  const Answer restored = answer_to(restarted, requests[3]);
  EXPECT_TRUE(restored == expected[3] && restored.reused > 0);
  requests[3].adapter_scales = {0.5F, 3};
  EXPECT_EQ(answer_to(restarted, requests[3]).reused, 0);
  Generator other = must(Generator::create(with({{write(adapter_for(base, 3, 5))}, {second, 0}}), options));
  EXPECT_EQ(answer_to(other, requests[0]).reused, 0);
}

TEST_F(Adapters, WhatDoesNotFitIsRefusedByName) {
  using enum StatusCode;
  const auto open = [&](const std::string& path) { return Model::open(base_path, {.adapters = {{path}}}); };
  EXPECT_TRUE(fails_with(open(base_path), kInvalidArgument, {"no LoRA adapter"}));
  EXPECT_TRUE(fails_with(open(write(adapter_for(generate_model({.ffn_size = 64}), 2, 1))), kInvalidArgument,
                         {"ffn_gate", "trained on"}));
  EXPECT_TRUE(
      fails_with(open(write(adapter_for(generate_model({.layers = 3}), 2, 1))), kUnsupported, {"blk.2."}));
  EXPECT_TRUE(fails_with(open(write(adapter_for(generate_model({.architecture = "gpt2"}), 2, 1))),
                         kInvalidArgument, {"gpt2"}));
  ModelDraft adapter = adapter_for(base, 2, 1);
  for (const char* config : {R"("use_dora": true)", R"("init_lora_weights": "pissa")", R"("invented": 2)"})
    EXPECT_TRUE(fails_with(open(write_peft(adapter, config)), kUnsupported, {"adapter_config.json sets"}))
        << config;
  adapter.fill("output.weight.lora_a", {2, 64}, NAN);
  EXPECT_TRUE(fails_with(Context::create(must(open(write(adapter)))), kBadData, {"NaN"}));
  adapter.erase("output.weight.lora_a");
  EXPECT_TRUE(fails_with(open(write(adapter)), kBadData, {"partner"}));
  adapter.metadata.set("adapter.alora.invocation_tokens", std::vector{1U});
  EXPECT_TRUE(fails_with(open(write(adapter)), kUnsupported, {"aLoRA"}));

  Generator generator = must(Generator::create(with(std::vector<AdapterOptions>(9, {first, 0}))));
  EXPECT_TRUE(
      fails_with(generator.add({.prompt = {1}, .adapter_scales = {1}}), kInvalidArgument, {"9 adapters"}));
  EXPECT_TRUE(fails_with(generator.add({.prompt = {1}, .adapter_scales = std::vector<float>(9, 1)}),
                         kInvalidArgument, {"at most 8"}));
}

}  // namespace
}  // namespace keel::test
