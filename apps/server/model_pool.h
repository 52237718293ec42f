#pragma once

#include <list>

#include "os/turns.h"
#include "server/http/handler.h"
#include "server/loaded_model.h"

namespace keel::server {

/// The models of a server: one that is always loaded, or those of a folder, which are loaded when a request
/// names them. Any thread may use it. A model stays loaded for as long as anyone holds its pointer.
class ModelPool {
 public:
  /// Unloads the model that is needed least, once its requests are over. Returns false if there is none.
  using MakeRoom = std::function<bool()>;
  using Load = std::function<Result<std::shared_ptr<LoadedModel>>(
      const std::string& name, const std::string& path, const MakeRoom& make_room,
      const ProgressCallback& progress)>;

  struct Entry {
    std::string name;
    std::shared_ptr<LoadedModel> model;  ///< Null unless it is loaded.
    bool is_loading = false;
  };

  explicit ModelPool(std::shared_ptr<LoadedModel> only) : only_(std::move(only)) {}
  ModelPool(std::string folder, std::size_t most_loaded, Load load)
      : folder_(std::move(folder)), most_loaded_(most_loaded), load_(std::move(load)) {}

  /// The model that answers to every name, or null for a folder.
  const std::shared_ptr<LoadedModel>& only() const { return only_; }
  Result<std::vector<Entry>> list() const;
  /// Waits while the model loads. The name is only compared with those in the folder, and one that is not
  /// there fails with kNotFound. Loads take turns in the order of their requests.
  Result<std::shared_ptr<LoadedModel>> acquire(const std::string& name, const HasLeft& has_left);
  /// Ends every request with this failure, and loads nothing more.
  void stop(const Status& why) noexcept;

 private:
  struct Resident {
    std::shared_ptr<LoadedModel> model;
    std::string path;
    std::string files;        ///< What `identify_files` gave before it was loaded.
    bool is_leaving = false;  ///< It takes no more requests.
  };
  using Residents = std::list<Resident>;

  std::shared_ptr<LoadedModel> find_loaded(const std::string& name);
  Result<std::string> find_path(const std::string& name) const;
  Result<std::shared_ptr<LoadedModel>> load(const std::string& name, const std::string& path);
  /// Only the thread whose turn it is to load calls these.
  bool make_room();
  void unload(Residents::iterator resident);

  std::shared_ptr<LoadedModel> only_;
  std::string folder_;
  std::size_t most_loaded_ = 1;
  Load load_;
  Turns loading_turns_;
  std::atomic<bool> is_stopped_ = false;
  mutable std::mutex mutex_;
  Residents residents_;  ///< The least recently used first. Only the loading thread adds or removes any.
  std::string loading_;
};

}  // namespace keel::server
