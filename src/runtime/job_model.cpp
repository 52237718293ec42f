#include "runtime/job_model.h"

#include <algorithm>

#include "base/errors.h"
#include "base/hash.h"
#include "keel/backends/devices.h"
#include "keel/base/cause.h"
#include "os/affinity.h"
#include "placement/core_division.h"
#include "runtime/model_state.h"

namespace keel::engine {
namespace {

/// The ranks of one machine take its accelerators in turn, and divide the cores that they have in common.
Result<DeviceSpec> choose_rank_device(const ModelOptions& options, comm::Job& job) {
  if (options.split != SplitMode::kTensor)
    return error(kInvalid, "mpirun has started {} ranks, which can share a model only with a tensor split",
                 job.size())
        .with_cause(Cause::kRanksNeedTensorSplit);
  if (options.devices.size() > 1)
    return error(kInvalid, "a rank runs on one device, not {}. Start a rank for each.",
                 options.devices.size());
  std::vector<std::size_t> sharing_cores = job.neighbours();
  const auto place = [&] {
    return static_cast<std::size_t>(std::ranges::find(sharing_cores, job.rank()) - sharing_cores.begin());
  };
  DeviceSpec spec = options.devices.empty() ? DeviceSpec{.driver = "cpu"} : options.devices.front();
  if (options.devices.empty() && options.accelerator_layers != 0) {
    KEEL_ASSIGN(std::vector<DeviceInfo> found, list_automatic_devices());
    std::erase_if(found, [](const DeviceInfo& device) { return device.name == "cpu"; });
    if (!found.empty()) {
      KEEL_ASSIGN(spec, DeviceSpec::parse(found[place() % found.size()].name));
    }
  }
  const std::string* numa = spec.option("numa");
  KEEL_ASSIGN(const std::vector<std::string> claims,
              job.gather(fmt::format("{} {} {} {}", spec.driver, CpuSet::allowed().to_string(),
                                     numa != nullptr ? *numa : "", spec.option("cpus") != nullptr)));
  std::erase_if(sharing_cores, [&](std::size_t other) { return claims[other] != claims[job.rank()]; });
  return with_part_of_the_cores(spec, place(), sharing_cores.size(), options.threads);
}

/// Reads the first row of each weight, since a rank reads little beyond its own slices.
Result<std::vector<comm::Job::Setting>> identify(const ModelState& state) {
  KEEL_ASSIGN(const Graph graph, state.model.graph({}));
  std::uint64_t weights = kEmptyHash;
  for (const Value parameter : graph.parameters()) {
    if (graph[parameter].op != Op::kWeight) continue;
    KEEL_ASSIGN(const HostBuffer row, state.model.weight_rows(graph[parameter], 0, 1));
    weights = stable_hash({reinterpret_cast<const char*>(row.data()), row.size()}, weights);
    row.evict();
  }
  std::uint64_t vocabulary = kEmptyHash;
  for (Token token = 0; state.tokenizer.ok() && token < state.info.vocab_size; ++token)
    vocabulary = stable_hash(state.tokenizer->piece(token, true), vocabulary + 1);
  for (const Token token : state.info.end_tokens) vocabulary = stable_hash(std::to_string(token), vocabulary);
  const ModelInfo& info = state.info;
  return std::vector<comm::Job::Setting>{
      {"the model", fmt::format("{} {}, {} parameters, context {}", info.architecture, info.file_type,
                                info.parameter_count, info.context_length)},
      {"the model's settings", fmt::format("{:016x}", stable_hash(to_string(graph)))},
      {"the model's vocabulary", fmt::format("{:016x} from {}", vocabulary, info.first_token.value_or(-1))},
      {"the model's weights", fmt::format("{:016x}", weights)}};
}

}  // namespace

Result<Model> open_in_job(const std::string& path, ModelOptions options,
                          const std::shared_ptr<comm::Job>& job) {
  options.recover = false;
  Result<Model> model = guarded([&]() -> Result<Model> {
    KEEL_ASSIGN(DeviceSpec spec, choose_rank_device(options, *job));
    options.devices = {std::move(spec)};
    KEEL_ASSIGN(DeviceList list, DeviceList::open(options));
    list.job = job;
    KEEL_ASSIGN(Model opened, ModelState::open(path, std::move(list), options));
    KEEL_ASSIGN(const std::vector<comm::Job::Setting> identity, identify(ModelState::of(opened)));
    KEEL_TRY(job->require_same(identity));
    return opened;
  });
  KEEL_TRY(job->agree(model.status()));
  return model;
}

}  // namespace keel::engine
