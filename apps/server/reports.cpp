#include "server/reports.h"

#include "keel/base/version.h"
#include "runtime/model_state.h"

namespace keel::server {
namespace {

const char* state_of(const ModelPool::Entry& entry) {
  return entry.model ? "loaded" : entry.is_loading ? "loading" : "unloaded";
}

const char* task_of(const ServedModel& served) {
  return served.task() == ModelTask::kGenerate ? "generate"
         : served.task() == ModelTask::kEmbed  ? "embed"
                                               : "rerank";
}

JsonValue describe_devices(const Model& model) {
  JsonValue devices = JsonValue::array();
  for (const engine::Residency::Use& use : engine::ModelState::of(model).residency.uses()) {
    devices.push_back(JsonValue{{"name", use.device},
                                {"description", use.info.description},
                                {"worker", use.info.address},
                                {"state", use.is_lost ? "lost" : "ok"},
                                {"layers", use.layers},
                                {"weight_bytes", use.bytes.weights},
                                {"cache_bytes", use.bytes.state},
                                {"scratch_bytes", use.bytes.arena},
                                {"memory_bytes", std::min(use.info.memory_total, use.info.memory_limit)}});
  }
  return devices;
}

JsonValue describe_loaded(const LoadedModel& loaded) {
  const ModelInfo& info = loaded.served().model.info();
  const Activity now = loaded.activity();
  const GeneratorStatistics& counts = now.generator;
  return {{"task", task_of(loaded.served())},
          {"trouble", trouble_of(now)},
          {"architecture", info.architecture},
          {"file_type", info.file_type},
          {"parameters", info.parameter_count},
          {"context", counts.length},
          {"slots", now.slots},
          {"requests", now.requests},
          {"prompt_tokens", counts.prompt_tokens},
          {"cached_tokens", counts.reused_tokens},
          {"generated_tokens", counts.generated_tokens},
          {"computed_tokens", counts.computed_tokens},
          {"drafted_tokens", counts.drafted_tokens},
          {"accepted_tokens", counts.accepted_tokens},
          {"cache_used_bytes", counts.cache_used_bytes},
          {"cache_capacity_bytes", counts.cache_capacity_bytes},
          {"first_tokens", now.latencies.back()},
          {"first_token_seconds", now.latency_seconds},
          {"devices", describe_devices(loaded.served().model)}};
}

}  // namespace

std::string trouble_of(const Activity& activity) {
  if (const Status& fault = activity.fault.ok() ? activity.damage : activity.fault; !fault.ok())
    return std::string(fault.message());
  return activity.recovery.empty() ? "" : "a worker or a device was lost: " + activity.recovery;
}

JsonValue describe_entry(const ModelPool::Entry& entry, std::int64_t created, bool is_for_anthropic) {
  JsonValue model = {{"id", entry.name},
                     {"object", "model"},
                     {"created", created},
                     {"owned_by", "keel"},
                     {"status", {{"value", state_of(entry)}}}};
  if (entry.model) {
    model["max_model_len"] = entry.model->activity().generator.length;
    model["task"] = task_of(entry.model->served());
  }
  if (is_for_anthropic) {
    model["type"] = "model";
    model["display_name"] = entry.name;
    model["created_at"] = "1970-01-01T00:00:00Z";  // That API's value for an unknown date of release.
  }
  return model;
}

JsonValue describe_status(std::span<const ModelPool::Entry> entries) {
  JsonValue models = JsonValue::array();
  for (const ModelPool::Entry& entry : entries) {
    JsonValue model = entry.model ? describe_loaded(*entry.model) : JsonValue::object();
    model["name"] = entry.name;
    model["state"] = state_of(entry);
    models.push_back(std::move(model));
  }
  return {{"version", KEEL_VERSION}, {"models", std::move(models)}};
}

}  // namespace keel::server
