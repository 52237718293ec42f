// Usage: keel_cuda_counts TYPE,... TOKENS,... [MODEL...]
// Runs layers of real sizes on a stand-in for an H100, and prints what each launch has done, as one JSON
// object for each run. Then it does the same for one token of each model. tools/cuda reads them.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <set>

#include "base/errors.h"
#include "base/strings.h"
#include "conformance/layers.h"
#include "keel/backends/devices.h"
#include "keel/engine/context.h"
#include "standin/control.h"
#include "support/model_generator.h"
#include "support/temp_dir.h"

namespace keel::conformance {
namespace {

/// Of Qwen3-30B-A3B.
constexpr std::int64_t kExperts = 128;
constexpr std::int64_t kUsed = 8;

struct Projection {
  std::string_view name;
  std::int64_t rows;
  std::int64_t depth;
  bool is_routed;
  bool is_gated;
};
constexpr Projection kProjections[] = {{"dense", 4096, 4096, false, false},
                                       {"experts gate+up", 768, 2048, true, true},
                                       {"experts down", 2048, 768, true, false}};

void print(nlohmann::json run, const std::vector<standin::LaunchCount>& launches) {
  for (const standin::LaunchCount& launch : launches) {
    run["launches"].push_back({{"kernel", launch.kernel},
                               {"blocks", launch.blocks},
                               {"weight_bytes", launch.weight_bytes},
                               {"lane_weights", launch.lane_weights}});
  }
  fmt::print("{}\n", run.dump());
}

Status count_run(const Device& device, ScenarioBuilder& b, Value output, nlohmann::json run) {
  KEEL_ASSIGN(const Scenario scenario, b.finish(std::array{output}));
  KEEL_ASSIGN(const LoadedScenario loaded, LoadedScenario::create(scenario, device));
  standin::start_counting();
  KEEL_TRY(loaded.run(scenario.live).status());
  print(std::move(run), standin::stop_counting());
  return {};
}

Status count_projection(const Device& device, const Projection& shape, DType dtype, std::int64_t live) {
  ScenarioBuilder b("counts");
  const auto tokens = b.tokens(live);
  const TensorType matrix{dtype, {shape.rows, shape.depth}};
  std::vector<std::int32_t> chosen;
  for (std::int64_t token = 0; token < live; ++token) {
    std::set<std::int32_t> own;
    while (std::ssize(own) < kUsed)
      own.insert(static_cast<std::int32_t>(b.random().between(0, kExperts - 1)));
    chosen.insert(chosen.end(), own.begin(), own.end());
  }
  const Value choices = shape.is_routed ? b.integers(tokens, chosen, kUsed) : Value();
  const Value x = b.activations(
      tokens, shape.is_routed ? Sizes{shape.is_gated ? 1 : kUsed, shape.depth} : Sizes{shape.depth});
  const auto multiply = [&] {
    const TensorType type = shape.is_routed ? TensorType{dtype, {kExperts, shape.rows, shape.depth}} : matrix;
    const Value weight = b.parameter(Op::kWeight, type, Bytes(type.bytes()));
    return shape.is_routed ? b.expert_matmul(x, weight, choices) : b.matmul(x, weight);
  };
  const Value first = multiply();
  const std::int64_t matrices =
      (shape.is_routed ? std::ssize(std::set(chosen.begin(), chosen.end())) : 1) * (shape.is_gated ? 2 : 1);
  return count_run(device, b, shape.is_gated ? b.gated(first, multiply(), Activation::kSilu) : first,
                   {{"name", shape.name},
                    {"type", info(dtype).name},
                    {"tokens", live},
                    {"weights", matrices * matrix.shape.element_count()},
                    {"bytes", matrices * matrix.bytes()}});
}

Status count_mixers(const Device& device) {
  const auto count = [&](std::string_view name, const auto& build) {
    ScenarioBuilder b("counts");
    return count_run(device, b, build(b), {{"name", name}});
  };
  const AttentionLayer gqa{DType::kF16, 32, 8, 128, 128};
  KEEL_TRY(count("GQA, 1 token after 4,000", [&](ScenarioBuilder& b) {
    return paged_sequences(b, gqa, {{1, 4000}});
  }));
  KEEL_TRY(count("GQA, a prompt of 64 beside 2 answers", [&](ScenarioBuilder& b) {
    return paged_sequences(b, gqa, {{1, 1000}, {64, 0}, {1, 500}});
  }));
  KEEL_TRY(count("MLA, 1 token after 4,000", [](ScenarioBuilder& b) {
    return paged_sequences(b, {DType::kF16, 32, 1, 576, 512}, {{1, 4000}});
  }));
  return count("delta net, 4 answers", [](ScenarioBuilder& b) {
    return recurrent_mixer(b, {MixerLayer::Kind::kDeltaNet, 16, 32, 128, 128}, Steps(4));
  });
}

Status count_model(const std::string& path, std::string_view name) {
  KEEL_ASSIGN(const Model model, Model::open(path, {.devices = {{"cuda"}}}));
  KEEL_ASSIGN(Context context, Context::create(model, {.length = 16}));
  const BatchItem token{1, 0, true};
  standin::start_counting();
  KEEL_TRY(context.decode({&token, 1}));
  print({{"model", name}}, standin::stop_counting());
  return {};
}

Status count_all(std::span<char*> arguments) {
  if (arguments.size() < 2) return {kInvalid, "usage: keel_cuda_counts TYPE,... TOKENS,... [MODEL...]"};
  standin::reset({.cards = 1, .multiprocessors = 132, .mebibytes = 80 << 10});
  KEEL_ASSIGN(const Device device, open_device("cuda"));
  for (const std::string_view name : split(arguments[0], ',')) {
    const auto type = std::ranges::find(all_dtypes(), name, &DTypeInfo::name);
    if (type == all_dtypes().end()) return error(kInvalid, "there is no type {}", name);
    for (const std::string_view text : split(arguments[1], ',')) {
      const std::optional<std::uint16_t> tokens = parse_number<std::uint16_t>(text);
      if (!tokens || *tokens == 0) return error(kInvalid, "'{}' is no number of tokens", text);
      for (const Projection& shape : kProjections)
        KEEL_TRY(count_projection(device, shape, type->dtype, *tokens));
    }
  }
  KEEL_TRY(count_mixers(device));
  for (const char* path : arguments.subspan(2)) KEEL_TRY(count_model(path, path));
  if (arguments.size() > 2) return {};
  const test::TempDir folder;
  for (const char* kind : {"dense", "hybrid", "latent", "mamba"}) {
    test::ModelSpec spec = test::spec_of_kind(kind);
    spec.type = DType::kQ8_0;
    spec.layers = 32;
    KEEL_TRY(count_model(test::write_model(folder / "model.gguf", spec),
                         fmt::format("{}, 32 layers", spec.architecture)));
  }
  return {};
}

}  // namespace
}  // namespace keel::conformance

int main(int count, char** arguments) {
  const keel::Status outcome =
      keel::guarded([&] { return keel::conformance::count_all(std::span(arguments, count).subspan(1)); });
  if (!outcome.ok()) fmt::print(stderr, "{}\n", outcome.message());
  return outcome.ok() ? 0 : 1;
}
