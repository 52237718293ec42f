#pragma once

#include <atomic>
#include <thread>

#include "server/call.h"
#include "server/dispatcher.h"

namespace keel::server {

/// A model that is ready for requests. Any thread may use it.
class LoadedModel {
 public:
  /// For a model that embeds or reranks.
  explicit LoadedModel(ServedModel served) : served_(std::move(served)) {}
  /// For one that generates. `queue` is as for a Dispatcher.
  LoadedModel(ServedModel served, Generator generator, std::size_t queue);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  const ServedModel& served() const { return served_; }
  /// Null unless the model generates.
  Dispatcher* dispatcher() { return dispatcher_ ? &*dispatcher_ : nullptr; }
  /// Runs the dispatcher on a thread of its own. Without this, the owner must run it.
  Status start_stepping();

  /// Runs a call that has `compute`, until `goes_on` says no or the model is stopped.
  Result<JsonValue> compute(const Call& call, const std::function<bool()>& goes_on);
  /// Ends every request with this failure, and refuses later ones.
  void stop(const Status& why) noexcept;

  Activity activity() const;
  /// Whether a file of the model is no longer what was loaded.
  bool has_changed() const;

 private:
  ServedModel served_;
  std::optional<Generator> generator_;
  std::optional<Dispatcher> dispatcher_;
  std::thread stepping_;
  std::atomic<bool> is_stopped_ = false;
  mutable std::mutex mutex_;
  Activity computing_;  ///< Of the calls to `compute`.
};

}  // namespace keel::server
