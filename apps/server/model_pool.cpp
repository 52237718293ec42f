#include "server/model_pool.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "os/process.h"
#include "server/model_folder.h"

namespace keel::server {
namespace {

/// Where the folder lies is no business of a client's.
std::string without_folder(std::string_view message, const std::string& folder) {
  std::string text(message);
  for (std::size_t at = 0; (at = text.find(folder + "/", at)) != std::string::npos;)
    text.erase(at, folder.size() + 1);
  return text;
}

Status unreadable_folder(const Status& cause) {
  log_failure(LogLevel::kWarning, cause);
  return {StatusCode::kIoError, "the server cannot read its folder of models"};
}

}  // namespace

Result<std::vector<ModelPool::Entry>> ModelPool::list() const {
  if (only_) return std::vector{Entry{only_->served().name, only_}};
  Result<std::map<std::string, std::string>> paths = list_models_in(folder_);
  if (!paths.ok()) return unreadable_folder(paths.status());
  std::vector<Entry> entries;
  const std::lock_guard lock(mutex_);
  for (const Resident& resident : residents_) paths->try_emplace(resident.model->served().name);
  for (const auto& [name, path] : *paths) {
    Entry& entry = entries.emplace_back(Entry{name, nullptr, name == loading_});
    for (const Resident& resident : residents_) {
      if (resident.model->served().name == name) entry.model = resident.model;
    }
  }
  return entries;
}

std::shared_ptr<LoadedModel> ModelPool::find_loaded(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(residents_, [&](const Resident& each) {
    return !each.is_leaving && each.model->served().name == name;
  });
  if (found == residents_.end()) return nullptr;
  residents_.splice(residents_.end(), residents_, found);
  Resident copy = *found;
  lock.unlock();
  return copy.model->has_changed() || identify_files(copy.path) != copy.files ? nullptr
                                                                              : std::move(copy.model);
}

Result<std::string> ModelPool::find_path(const std::string& name) const {
  constexpr std::size_t kMostNamed = 32;
  const Result<std::map<std::string, std::string>> paths = list_models_in(folder_);
  if (!paths.ok()) return unreadable_folder(paths.status());
  if (const auto found = paths->find(name); found != paths->end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, path] : *paths) {
    if (names.size() < kMostNamed) names.push_back(printable(known));
  }
  return error(StatusCode::kNotFound, "there is no model '{}'. The server has {}{}.", printable(name),
               names.empty() ? "none" : join(names, ", "), paths->size() > names.size() ? " and more" : "");
}

Result<std::shared_ptr<LoadedModel>> ModelPool::acquire(const std::string& name, const HasLeft& has_left) {
  if (only_) return only_;
  if (auto model = find_loaded(name)) return model;
  KEEL_ASSIGN(const std::string path, find_path(name));
  const std::lock_guard turn(loading_turns_);
  if (auto model = find_loaded(name)) return model;
  if (has_left()) return Status(StatusCode::kCancelled, "the client has left");
  const std::string files = identify_files(path);
  Result<std::shared_ptr<LoadedModel>> model = guarded([&] { return load(name, path); });
  release_free_memory();
  const std::lock_guard lock(mutex_);
  loading_.clear();
  if (is_stopped_) return Status(StatusCode::kUnavailable, "the server is shutting down");
  if (model.ok()) {
    residents_.push_back({*model, path, files});
    return model;
  }
  log_failure(LogLevel::kWarning, model.status());
  const StatusCode code = model.status().code();
  return error(
      code == StatusCode::kOutOfMemory || code == StatusCode::kUnavailable ? code : StatusCode::kBadData,
      "the model '{}' cannot be loaded: {}", printable(name),
      without_folder(model.status().message(), folder_));
}

Result<std::shared_ptr<LoadedModel>> ModelPool::load(const std::string& name, const std::string& path) {
  std::unique_lock lock(mutex_);
  loading_ = name;
  const auto stale =
      std::ranges::find(residents_, name, [](const Resident& each) { return each.model->served().name; });
  const bool has_stale = stale != residents_.end();
  lock.unlock();
  if (has_stale) unload(stale);
  if (is_stopped_) return Status(StatusCode::kCancelled, {});
  log_message(LogLevel::kInfo, fmt::format("loading {}", printable(name)));
  KEEL_ASSIGN(auto model, load_(
                              name, path, [this] { return make_room(); },
                              [this](const Progress& /*now*/) { return !is_stopped_; }));
  KEEL_TRY(model->start_stepping());
  // Only now, so that a file that cannot be loaded displaces nothing.
  lock.lock();
  const bool is_full = residents_.size() >= most_loaded_;
  lock.unlock();
  if (is_full) make_room();
  return model;
}

bool ModelPool::make_room() {
  std::unique_lock lock(mutex_);
  if (residents_.empty()) return false;
  auto victim = std::ranges::find(residents_, 1, [](const Resident& each) { return each.model.use_count(); });
  if (victim == residents_.end()) victim = residents_.begin();
  lock.unlock();
  unload(victim);
  return true;
}

void ModelPool::unload(Residents::iterator resident) {
  constexpr std::chrono::milliseconds kPause{10};
  std::unique_lock lock(mutex_);
  resident->is_leaving = true;
  while (resident->model.use_count() > 1) {
    lock.unlock();
    std::this_thread::sleep_for(kPause);
    lock.lock();
  }
  std::shared_ptr<LoadedModel> model = std::move(resident->model);
  residents_.erase(resident);
  lock.unlock();
  log_message(LogLevel::kInfo, fmt::format("unloading {}", printable(model->served().name)));
  model.reset();
  release_free_memory();
}

void ModelPool::stop(const Status& why) noexcept {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  if (only_) only_->stop(why);
  for (const Resident& resident : residents_) resident.model->stop(why);
}

}  // namespace keel::server
