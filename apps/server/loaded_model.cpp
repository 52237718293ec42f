#include "server/loaded_model.h"

#include "keel/base/cause.h"
#include "os/threads.h"
#include "runtime/model_state.h"

namespace keel::server {

LoadedModel::LoadedModel(ServedModel served, Generator generator, std::size_t queue)
    : served_(std::move(served)),
      generator_(std::move(generator)),
      dispatcher_(std::in_place, *generator_, queue) {
  served_.length = generator_->options().length;
}

LoadedModel::~LoadedModel() {
  if (!stepping_.joinable()) return;
  stop({StatusCode::kUnavailable, {}});
  stepping_.join();
}

Status LoadedModel::start_stepping() {
  if (!dispatcher_) return {};
  KEEL_ASSIGN(stepping_, start_thread([this] { static_cast<void>(dispatcher_->run([] { return false; })); }));
  return {};
}

Result<JsonValue> LoadedModel::compute(const Call& call, const std::function<bool()>& goes_on) {
  std::unique_lock lock(mutex_);
  ++computing_.requests;
  lock.unlock();
  std::uint64_t tokens = 0;
  Result<JsonValue> reply = guarded([&] {
    return call.compute([&](const Progress& /*now*/) { return !is_stopped_ && goes_on(); }, tokens);
  });
  lock.lock();
  --computing_.requests;
  computing_.generator.prompt_tokens += tokens;
  computing_.generator.computed_tokens += tokens;
  const Status& outcome = reply.status();
  if (outcome.cause() == Cause::kLogitsNotFinite) computing_.damage = outcome;
  if (outcome.ok() || outcome.code() == StatusCode::kUnavailable || outcome.code() == StatusCode::kIoError)
    computing_.fault = outcome;
  if (outcome.code() != StatusCode::kCancelled) return reply;
  ++computing_.abandoned;
  return is_stopped_ ? Status(StatusCode::kUnavailable, "the server is shutting down") : outcome;
}

void LoadedModel::stop(const Status& why) noexcept {
  is_stopped_ = true;
  if (dispatcher_) dispatcher_->stop(why);
}

Activity LoadedModel::activity() const {
  if (dispatcher_) return dispatcher_->activity();
  const std::lock_guard lock(mutex_);
  Activity now = computing_;
  now.slots = 1;
  now.generator.length = served_.length;
  return now;
}

bool LoadedModel::has_changed() const { return !engine::ModelState::of(served_.model).model.verify().ok(); }

}  // namespace keel::server
