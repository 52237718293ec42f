#include "cli/model_loader.h"

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "cli/output/remedies.h"
#include "runtime/context_plan.h"
#include "runtime/plan_report.h"

namespace keel::cli {
namespace {

using Loaded = Result<std::shared_ptr<server::LoadedModel>>;

/// Takes the files' checksums now, so that a `touch` is harmless from the first request on. Loading then
/// finds the files in the page cache. With workers, which may have the weights already, the start would only
/// be slower.
void remember_local_files(const Model& model) {
  const engine::ModelState& state = engine::ModelState::of(model);
  const auto is_local = [](const Device& device) { return device.info().address.empty(); };
  if (!std::ranges::all_of(state.placement.list().devices, is_local)) return;
  state.model.remember_contents(true);
}

}  // namespace

bool ModelLoader::generates(const Model& model) const {
  const bool is_asked_to_embed = flags_.embeds && flags_.models_folder.empty();
  return model.info().task == ModelTask::kGenerate && !is_asked_to_embed && !flags_.embedding.pooling &&
         !flags_.embedding.wants_reranker;
}

Result<ContextOptions> ModelLoader::context_options(const Model& model) const {
  ContextOptions options{.length = flags_.engine.length().value_or(0), .sequences = flags_.slots};
  if (!generates(model)) return flags_.engine.completed(options);
  // Among several models, one -c cannot suit all, so it is only an upper limit.
  if (!flags_.models_folder.empty()) options.length = std::min(options.length, model.info().context_length);
  KEEL_ASSIGN(options.cache_bytes, engine::usual_cache_bytes(model, options));
  return flags_.speculation.added_to(flags_.cache.added_to(flags_.engine.completed(options)));
}

Loaded ModelLoader::load(const Model& model, const std::string& name,
                         const ProgressCallback& progress) const {
  const GenerationRequest defaults{.sampling = flags_.sampling.options(model.info()),
                                   .max_tokens = flags_.max_tokens,
                                   .openai_penalties = !flags_.sampling.has_penalty_window(),
                                   .shares_cache = flags_.caches_prompts,
                                   .reasoning_budget = flags_.chat.reasoning_budget()};
  server::ServedModel served{.model = model,
                             .name = name,
                             .chat = chat_,
                             .defaults = defaults,
                             .embedding = flags_.embedding.options};
  KEEL_TRY(model.tokenize("").status());
  if (!generates(model)) {
    // With a folder, -c is meant for the models that generate.
    KEEL_ASSIGN(served.embedder, flags_.models_folder.empty()
                                     ? flags_.embedding.create(flags_.engine, model, progress)
                                     : Embedder::create(model, {}, progress));
    served.length = served.embedder->options().length;
    return std::make_shared<server::LoadedModel>(std::move(served));
  }
  const ChatMessage trial{"user", "Hello"};
  if (const Status chats = render_chat(model, {&trial, 1}, chat_.options).status(); !chats.ok())
    print_note(fmt::format("/v1/chat/completions may fail: {}", with_flag(chats).message()));
  KEEL_ASSIGN(const ContextOptions options, context_options(model));
  KEEL_ASSIGN(Generator generator, Generator::create(model, options, progress));
  return std::make_shared<server::LoadedModel>(std::move(served), std::move(generator), flags_.queue);
}

Loaded ModelLoader::load_only() const {
  KEEL_ASSIGN(const Model model, flags_.engine.open_model());
  remember_local_files(model);
  if (!is_leader() && generates(model)) {
    KEEL_TRY(model.tokenize("").status());
    KEEL_ASSIGN(const ContextOptions options, context_options(model));
    KEEL_TRY(flags_.engine.follow_generator(model, options));
    return std::shared_ptr<server::LoadedModel>();
  }
  const ModelSource& source = flags_.engine.source();
  std::filesystem::path path(source.name);
  if (!path.has_filename()) path = path.parent_path();
  return load(model,
              !flags_.alias.empty() ? flags_.alias
              : source.on_hub       ? source.name
                                    : path.filename().string(),
              show_byte_progress);
}

bool ModelLoader::fits_well(const Model& model) const {
  constexpr std::int32_t kUsefulLength = 16384;
  Result<ContextOptions> options = context_options(model);
  if (!options.ok()) return true;  // No room would help.
  if (options->length == 0) options->length = std::min(model.info().context_length, kUsefulLength);
  options->cache_bytes = 0;
  const Result<engine::PlanReport> plan = engine::report_plan(model, *options, engine::Paging::kShared);
  return plan.ok() ? plan->streamed_bytes == 0 : plan.status().code() != StatusCode::kOutOfMemory;
}

Result<server::ModelPool::Load> ModelLoader::for_folder() const {
  if (job_size() > 1)
    return Status(StatusCode::kUnsupported, "--models-dir does not run under mpirun. Use --rpc.");
  KEEL_ASSIGN(const ModelOptions options, flags_.engine.model_options());
  KEEL_ASSIGN(const engine::DeviceList devices, engine::DeviceList::open(options));
  return server::ModelPool::Load([=, this](const std::string& name, const std::string& path,
                                           const server::ModelPool::MakeRoom& make_room,
                                           const ProgressCallback& progress) -> Loaded {
    KEEL_ASSIGN(const Model model, engine::ModelState::open(path, devices, options));
    while (!fits_well(model) && make_room()) {
    }
    for (;;) {
      Loaded loaded = load(model, name, progress);
      if (loaded.status().code() != StatusCode::kOutOfMemory || !make_room()) return loaded;
    }
  });
}

}  // namespace keel::cli
