// What is particular to one family: the forms that its files take, its settings, and what it must not cost.

#include <fmt/format.h>

#include "base/byte_order.h"
#include "base/strings.h"
#include "models/hf/config.h"
#include "models/model.h"
#include "os/files.h"
#include "runtime/plan_report.h"
#include "variant_file.h"

namespace keel::test {
namespace {

models::Model model_in(const std::string& path) {
  return must(models::Model::create(must(models::open_model(path))));
}

/// Saves the tensors of the layer `source` again under `copy`, and further ones.
void add_copy_of_layer(const RecordedModel& recorded, std::string_view source, std::string_view copy,
                       std::vector<std::string> shapes) {
  for (const auto& [name, sizes] : recorded.expected["tensors"].sorted_members()) {
    const std::string shape = fmt::format("[{}]", fmt::join(integers(sizes), ","));
    shapes.push_back(fmt::format(R"("{}": {})", name, shape));
    if (name.starts_with(source))
      shapes.push_back(fmt::format(R"("{}{}": {})", copy, name.substr(source.size()), shape));
  }
  recorded.folder.write("model.safetensors",
                        safetensors(must(Json::parse("{" + join(shapes, ",") + "}", "shapes"))));
}

/// The two parts of a recorded model's safetensors file.
struct SavedTensors {
  explicit SavedTensors(const RecordedModel& recorded) {
    const std::string file = safetensors(recorded.expected["tensors"]);
    header = file.substr(8, load<std::uint64_t>(file.data(), std::endian::little));
    data = file.substr(8 + header.size());
  }

  static std::string little_endian(std::uint64_t number) {
    std::string bytes(8, '\0');
    store(bytes.data(), number, std::endian::little);
    return bytes;
  }

  /// The type must have 8 bytes.
  void add(std::string_view name, std::string_view type, const std::vector<std::uint64_t>& values) {
    header.insert(1, fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}},)", name, type,
                                 values.size(), data.size(), data.size() + 8 * values.size()));
    for (const std::uint64_t value : values) data += little_endian(value);
  }

  void write(const RecordedModel& recorded) const {
    recorded.folder.write("model.safetensors", little_endian(header.size()) + header + data);
  }

  std::string header;
  std::string data;
};

TEST(LatentAttention, EarlyFilesHaveOneMatrixForKeysAndValues) {
  constexpr std::int64_t kHeads = 4;
  constexpr std::int64_t kRank = 32;
  constexpr std::int64_t kPlain = 16;
  constexpr std::int64_t kValue = 24;
  VariantFile file("deepseek2");
  for (const std::string layer : {"blk.0.", "blk.1.", "blk.2."}) {
    const auto values_of = [&](const char* name) {
      return reinterpret_cast<const float*>(file.draft.tensor(layer + name).bytes.data());
    };
    std::vector<float> rows;
    for (std::int64_t head = 0; head < kHeads; ++head) {
      for (std::int64_t i = 0; i < kPlain * kRank; ++i)
        rows.push_back(values_of("attn_k_b.weight")[(head * kRank + i % kRank) * kPlain + i / kRank]);
      std::copy_n(values_of("attn_v_b.weight") + head * kValue * kRank, kValue * kRank,
                  std::back_inserter(rows));
    }
    const std::span<const std::byte> bytes = std::as_bytes(std::span(rows));
    file.draft.tensors.push_back({layer + "attn_kv_b.weight",
                                  {DType::kF32, {kHeads * (kPlain + kValue), kRank}},
                                  {bytes.begin(), bytes.end()}});
    for (const char* name : {"attn_k_b.weight", "attn_v_b.weight"}) file.draft.erase(layer + name);
  }
  formats::Metadata& keys = file.draft.metadata;
  for (const char* key : {"deepseek2.attention.key_length_mla", "deepseek2.attention.value_length_mla"})
    keys.erase(key);
  keys.set("deepseek2.attention.head_count_kv", kHeads);
  keys.set("deepseek2.attention.key_length", kPlain + 8);
  keys.set("deepseek2.attention.value_length", kValue);
  file.expect_recorded_logits();
}

TEST(LatentAttention, AFolderHasItsMtpHeadAsTheLayerAfterTheLast) {
  const RecordedModel recorded("deepseek2");
  const std::string head = "model.layers.3.";
  std::vector<std::string> shapes;
  for (const auto& [name, shape] : {std::pair{"eh_proj", "64, 128"},
                                    {"enorm", "64"},
                                    {"hnorm", "64"},
                                    {"shared_head.norm", "64"},
                                    {"shared_head.head", "23, 64"},
                                    {"embed_tokens", "23, 64"}})
    shapes.push_back(fmt::format(R"("{}{}.weight": [{}])", head, name, shape));
  add_copy_of_layer(recorded, "model.layers.2.", head, shapes);
  const models::Model model = model_in(recorded.folder.path());
  EXPECT_EQ(model.spec().layers.size(), 3U);
  EXPECT_TRUE(is_ok(models::Model::create_prediction_head(model.file(), model.spec()).status()));
}

TEST(LatentAttention, CachesOneVectorForEachTokenAndNeverRepacksIt) {
  const TempDir folder;
  const Model model = open_on(write_model(folder / "model.gguf", spec_of_kind("latent")));
  const auto needs = [&](std::int32_t length) {
    return must(engine::report_plan(model, {.length = length, .pass_tokens = 1})).devices.at(0).bytes;
  };
  const plan::Footprint small = needs(1024);
  const plan::Footprint large = needs(4096);
  // Each of the two layers has 64 values in F16.
  const std::uint64_t more_cache = (4096 - 1024) * 2 * 64 * 2;
  EXPECT_EQ(large.state - small.state, more_cache);
  EXPECT_LT(large.arena - small.arena, more_cache / 16);
}

TEST(LatentAttention, HasTwoExchangesPerLayerInATensorSplit) {
  const TempDir folder;
  const Model model = open_on(write_model(folder / "model.gguf", spec_of_kind("latent")), "cpu,cpu,cpu",
                              {.split = SplitMode::kTensor});
  const auto estimate = must(engine::report_plan(model, {})).estimate;
  ASSERT_TRUE(estimate);
  EXPECT_EQ(estimate->collectives[0].count, 2 * 2 + 1);  // The embedding has one too.
  EXPECT_EQ(estimate->collectives[1].count, 1);          // The logits are gathered.
}

TEST(LatentAttention, TakesAQuantizedCache) {
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", spec_of_kind("latent"));
  const std::vector<Token> tokens = some_tokens(300);
  const ContextOptions quantized{.key_type = DType::kQ8_0, .value_type = DType::kQ8_0};
  EXPECT_LE(normalized_error(logits_of(open_on(path), tokens, quantized),
                             logits_of(open_on(path, "reference"), tokens, quantized)),
            1e-4);
  EXPECT_TRUE(fails_with(Context::create(open_on(RecordedModel("deepseek2").folder.path()), quantized),
                         StatusCode::kUnsupported, {"multiple of 32", "is 40"}));
}

TEST(Devstral, ALlamaFileMayCarryYarnsMultiplier) {
  VariantFile file("llama");
  file.draft.erase("rope_freqs.weight");
  file.draft.metadata.set("llama.rope.scaling.type", "yarn");
  file.draft.metadata.set("llama.rope.scaling.factor", 64.0F);
  const std::vector<Token> tokens = some_tokens(16, 23);
  const std::vector<float> expected = logits_of(open_on(file.write()), tokens);
  file.draft.metadata.set("llama.rope.scaling.yarn_log_multiplier", 1.0F);
  EXPECT_TRUE(same_bits(logits_of(open_on(file.write()), tokens), expected));
}

TEST(Gemma4, LayersThatShareACacheMayKeepTheirOwnMatrices) {
  VariantFile file("gemma4");
  for (const auto& [layer, size] : {std::pair<std::string, std::int64_t>{"blk.2.", 8}, {"blk.3.", 16}}) {
    for (const char* name : {"attn_k.weight", "attn_v.weight"})
      file.draft.fill(layer + name, {2 * size, 64}, 1);
    file.draft.fill(layer + "attn_k_norm.weight", {size}, 1);
  }
  file.expect_recorded_logits();
  file.draft.erase("rope_freqs.weight");
  EXPECT_TRUE(fails_with(Model::open(file.write()), StatusCode::kBadData, {"rope_freqs"}));
}

TEST(Gemma4, RunsThoseLayersOnlyForTheTokensThatGetLogits) {
  const RecordedModel recorded("gemma4");
  const Graph graph = must(model_in(recorded.folder.path()).graph({.pass = {{30, 2, 1, 1}}, .length = 64}));
  std::vector<std::int64_t> rows;
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::kPagedAttention) rows.push_back(node.type.shape[0]);
  }
  EXPECT_EQ(rows, (std::vector<std::int64_t>{30, 30, 2, 2}));

  const Model model = open_on(recorded.folder.path());
  const std::vector<Token> tokens = integers(recorded.expected["tokens"]);
  std::vector<BatchItem> batch = batch_of(tokens);
  for (std::size_t i = 0; i + 1 < batch.size(); ++i) batch[i].wants_logits = false;
  Context context = must(Context::create(model, {.length = 64, .pass_tokens = 13}));
  const std::vector<float> all = logits_of(model, tokens, {.length = 64});
  EXPECT_TRUE(same_bits(logits_of(context, batch), std::span(all).last(23)));
}

TEST(Tables, StayInTheFile) {
  for (const char* name : {"gemma4", "qwen4"}) {
    const RecordedModel recorded(name);
    const models::Model model = model_in(recorded.folder.path());
    const models::ForwardPass pass = must(model.forward_pass({}));
    EXPECT_EQ(pass.table_bytes, model.file().find("per_layer_token_embd.weight")->bytes);
    EXPECT_EQ(std::ranges::count(pass.graph.nodes(), "per_layer_token_embd.weight", &Node::name), 0);
  }
}

TEST(Qwen4, MergedStreamGates) {
  VariantFile file("qwen4");
  for (const char* layer : {"blk.0.", "blk.1.", "blk.2."}) {
    for (const std::string gate : {"hc_attn", "hc_ffn"})
      file.merge(layer, gate + "_down_inject", {{gate + "_down", 16}, {gate + "_inject", 3}}, {19, 192});
  }
  file.expect_recorded_logits();
}

TEST(Qwen4, TheIndexerChangesTheRecordedLogits) {
  VariantFile file("qwen4");
  file.draft.metadata.set("qwen4exp.attention.indexer.top_k", 64);
  EXPECT_GT(logit_error(open_on(file.write()), file.expected()), 100 * kMaxNmse);
}

TEST(Qwen4, AFileWithoutItsBlockSizeRunsOnlyWithinTheBudget) {
  VariantFile file("qwen4");
  const std::vector<Token> tokens = some_tokens(16, 23);
  const std::vector<float> expected = logits_of(open_on(file.write()), tokens);
  file.draft.metadata.set("qwen4exp.attention.compress_ratios", std::vector{0, 0, 0});
  const CapturedLog log;
  const Model model = open_on(file.write());
  EXPECT_NE(log.text().find("compress_ratios"), std::string::npos);
  EXPECT_TRUE(same_bits(logits_of(model, tokens), expected));
  EXPECT_TRUE(fails_with(Context::create(model, {.length = 17}), StatusCode::kOutOfRange,
                         {"qwen4exp.attention.compress_ratios"}));
}

TEST(Qwen4, AFolderHasTheConstantsOfItsHashAmongItsTensors) {
  const RecordedModel recorded("qwen4");
  const std::vector<std::uint64_t> multipliers = {3, 5, (std::uint64_t{1} << 55) + 1};
  SavedTensors saved(recorded);
  saved.add("model.layers.0.ple.ple_embedding.layer_multipliers", "I64", multipliers);
  saved.write(recorded);
  EXPECT_EQ(model_in(recorded.folder.path()).spec().ngrams.value_or(models::NgramSpec()).multipliers,
            multipliers);
}

TEST(Families, RefuseTheSettingsThatTheyDoNotApplyByName) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"deepseek2", "rope_interleave", "false"},
      {"deepseek2", "hidden_act", R"("gelu")"},
      {"glm4moe", "scoring_func", R"("softmax")"},
      {"glm4moe", "use_qk_norm", "false"},
      {"glm4_flash", "mlp_layer_types", R"(["sparse", "dense"])"},
      {"lfm2", "conv_bias", "false"},
      {"lfm2moe", "use_expert_bias", "false"},
      {"granitehybrid", "time_step_limit", "[0.0, 2.0]"},
      {"granitehybrid", "mamba_conv_bias", "false"},
      {"nemotron_h", "mlp_hidden_act", R"("silu")"},
      {"nemotron_h", "hybrid_override_pattern", R"("M*E-")"},
      {"gemma4", "use_bidirectional_attention", R"("all")"},
      {"gemma4", "per_layer_config", R"({"1": {"intermediate_size": 8}})"},
      {"qwen4", "indexer_kv_heads", "2"},
      {"qwen4", "ple_layer_ids", "[1, 3]"}};
  for (const auto& [name, key, value] : cases) {
    const RecordedModel recorded(name);
    recorded.set_in_config(key, value);
    EXPECT_TRUE(fails_with(Model::open(recorded.folder.path()), StatusCode::kUnsupported, {key})) << name;
  }
}

TEST(Families, TakeEitherSpellingOfAStepWithoutLimit) {
  for (const char* limit : {"[0.0, Infinity]", R"([0.0, {"__float__": "Infinity"}])"}) {
    const RecordedModel recorded("nemotron_h");
    recorded.set_in_config("time_step_limit", limit);
    EXPECT_LE(logit_error(open_on(recorded.folder.path()), recorded.expected), kMaxNmse);
  }
}

TEST(Families, RunTheTextPartOfAFolderWithTowers) {
  const std::tuple<const char*, const char*, const char*, std::vector<std::string>> cases[] = {
      {"gemma4",
       "gemma4",
       "model.language_model.",
       {"model.vision_tower", "model.audio_tower", "model.embed_vision", "model.embed_audio"}},
      {"qwen4", "qwen4_exp", "model.language_model.", {"model.visual"}},
      {"mistral3", "mistral3", "language_model.model.", {"vision_tower", "multi_modal_projector"}},
      {"deepseek2", "kimi_k25", "language_model.model.", {"vision_tower", "mm_projector"}}};
  for (const auto& [name, wrapper, prefix, towers] : cases) {
    const RecordedModel recorded(name);
    const std::string text = must(read_file(recorded.folder / "config.json", 1 << 20));
    recorded.folder.write("config.json",
                          fmt::format(R"({{"model_type": "{}", "text_config": {}}})", wrapper, text));
    SavedTensors saved(recorded);
    for (std::size_t at = 0; (at = saved.header.find("\"model.", at)) != std::string::npos; ++at)
      saved.header.replace(at + 1, 6, prefix);
    for (const std::string& tower : towers) saved.add(tower + ".weight", "F64", {1});
    saved.write(recorded);
    EXPECT_LE(logit_error(open_on(recorded.folder.path()), recorded.expected), kMaxNmse) << name;
  }
}

TEST(Families, AWrapperTakesTheArchitectureOfItsTextPart) {
  const auto wrapped = [](const char* name) {
    const std::string text = must(read_file(RecordedModel(name).folder / "config.json", 1 << 20));
    return must(models::import_hf_config(must(
                    Json::parse(R"({"model_type": "mistral3", "text_config": )" + text + "}", "config"))))
        .description.spec.architecture;
  };
  EXPECT_EQ(wrapped("mistral3"), "mistral3");
  EXPECT_EQ(wrapped("mistral"), "llama");
}

}  // namespace
}  // namespace keel::test
