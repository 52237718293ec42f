#include "runtime/draft_model.h"

#include <algorithm>

#include "base/errors.h"
#include "models/open.h"

namespace keel::engine {
namespace {

/// The models of one family differ in a few special tokens, and in how far their vocabularies are padded.
constexpr std::int64_t kMostDifferentTokens = 512;

std::size_t first_local_device(const DeviceList& list) {
  const auto is_local = [](const Device& device) { return device.info().address.empty(); };
  return static_cast<std::size_t>(std::ranges::find_if(list.devices, is_local) - list.devices.begin());
}

ModelOptions options_for_drafter(const Placement& target, const SpeculationOptions& options) {
  return {.devices = options.draft_devices, .threads = target.options().threads, .recover = false};
}

Result<DeviceList> devices_for_drafter(const Placement& target, const ModelOptions& options) {
  if (!options.devices.empty()) return DeviceList::open(options);
  return DeviceList::adopt({target.list().devices[first_local_device(target.list())]}, options);
}

Status check_vocabulary(const Model& target, const Model& draft, const std::string& path) {
  const auto [common, most] = std::minmax(target.info().vocab_size, draft.info().vocab_size);
  std::int64_t different = 0;
  for (Token token = 0; token < common; ++token)
    different += target.piece(token, true) != draft.piece(token, true) ? 1 : 0;
  if (std::max<std::int64_t>(different, most - common) <=
      std::min<std::int64_t>(kMostDifferentTokens, common / 4))
    return {};
  return error(
      kInvalid,
      "{} cannot draft for this model, because their vocabularies differ in {} tokens. Choose a smaller "
      "model of the same family.",
      path, different + most - common);
}

std::vector<const formats::TensorInfo*> shared_weights(const formats::ModelFile& target,
                                                       const formats::ModelFile& head,
                                                       const SpeculationOptions& options) {
  std::vector<const formats::TensorInfo*> shared;
  for (const char* name : {"token_embd.weight", "output.weight"}) {
    const formats::TensorInfo* const wanted = head.find(name);
    const formats::TensorInfo* const loaded = target.find(name);
    if (options.draft_devices.empty() && wanted != nullptr && loaded != nullptr &&
        wanted->stored.bytes.data() == loaded->stored.bytes.data())
      shared.push_back(loaded);
  }
  return shared;
}

}  // namespace

Result<Model> open_draft_model(const Model& target, const SpeculationOptions& options) {
  ModelState& state = ModelState::of(target);
  const std::lock_guard lock(state.placement_mutex);
  const ModelOptions own = options_for_drafter(state.placement, options);
  KEEL_ASSIGN(DeviceList devices, devices_for_drafter(state.placement, own));
  KEEL_ASSIGN(Model draft, ModelState::open(options.draft_model, std::move(devices), own));
  KEEL_TRY(check_vocabulary(target, draft, options.draft_model));
  return draft;
}

Result<Model> open_prediction_head(const Model& target, const SpeculationOptions& options) {
  ModelState& state = ModelState::of(target);
  std::optional<formats::ModelFile> separate;
  if (!options.draft_model.empty()) {
    KEEL_ASSIGN(separate, models::open_model(options.draft_model));
  }
  const formats::ModelFile& file = state.model.file();
  KEEL_ASSIGN(models::Model head,
              models::Model::create_prediction_head(separate ? *separate : file, state.model.spec()));

  const std::lock_guard lock(state.placement_mutex);
  const ModelOptions own = options_for_drafter(state.placement, options);
  KEEL_ASSIGN(DeviceList devices, devices_for_drafter(state.placement, own));
  KEEL_ASSIGN(Placement placement, Placement::create(std::move(devices), own));
  for (const formats::TensorInfo* tensor : shared_weights(file, head.file(), options))
    placement.borrow(state.placement, first_local_device(state.placement.list()), tensor->name);
  return ModelState::wrap(std::move(head), std::move(placement));
}

std::uint64_t shared_weight_bytes(const Model& target, const Model& head, const SpeculationOptions& options) {
  std::uint64_t bytes = 0;
  for (const formats::TensorInfo* tensor :
       shared_weights(ModelState::of(target).model.file(), ModelState::of(head).model.file(), options))
    bytes += tensor->stored.bytes.size();
  return bytes;
}

ContextOptions context_of_drafter(const Model& drafter, const ContextOptions& target) {
  constexpr std::uint64_t kCacheDivisor = 8;
  ContextOptions options{.length = std::min(target.length, drafter.info().context_length),
                         .sequences = target.sequences,
                         .pass_tokens = std::min(target.pass_tokens, kCatchUpTokens),
                         .pass_logits = target.sequences,
                         // Any drafter makes the cache able to take drafts back.
                         .speculation = {.types = "ngram", .max_tokens = target.speculation.max_tokens}};
  if (target.cache_bytes) options.cache_bytes = *target.cache_bytes / kCacheDivisor;
  return options;
}

}  // namespace keel::engine
