#include "hub/inventory.h"

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "base/strings.h"
#include "hub/cache.h"
#include "hub/folder_choice.h"
#include "hub/gguf_choice.h"
#include "hub/names.h"
#include "os/file_lock.h"
#include "os/files.h"

namespace keel::hub {
namespace {

namespace fs = std::filesystem;

Result<std::vector<std::string>> names_in(const std::string& folder) {
  return is_folder(folder) ? list_folder(folder) : std::vector<std::string>();
}

Result<std::vector<Revision>> snapshots_of(const Cache& cache) {
  KEEL_ASSIGN(const std::vector<std::string> commits, names_in(cache.folder() + "/snapshots"));
  std::vector<Revision> snapshots;
  snapshots.reserve(commits.size());
  for (const std::string& commit : commits) snapshots.push_back({commit, files_below(cache.path(commit))});
  return snapshots;
}

/// The files of one GGUF model, even if some of its shards are missing. For no model, those of none.
std::vector<std::string> paths_of(const Cache& cache, const Revision& snapshot, const std::string& model) {
  std::vector<std::string> paths;
  for (const std::string& file : snapshot.files) {
    if (model.empty() ? !file.ends_with(".gguf") : gguf_models_among({file}).contains(model))
      paths.push_back(cache.path(snapshot.commit, file));
  }
  return paths;
}

std::uint64_t total_size(const std::vector<std::string>& paths) {
  std::uint64_t total = 0;
  for (const std::string& path : paths) {
    std::error_code failure;
    if (const std::uint64_t size = fs::file_size(path, failure); !failure) total += size;
  }
  return total;
}

/// Of what is really in the folder, without following links.
std::uint64_t own_size(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& file : files_below(folder)) {
    if (std::error_code ignored; !fs::is_symlink(fs::path(folder) / file, ignored))
      paths.push_back(fs::path(folder) / file);
  }
  return total_size(paths);
}

struct StoredModel {
  CachedModel listed;
  std::string weights;             ///< The real path of its first file of weights.
  std::vector<std::string> paths;  ///< Its files, in every snapshot that has those weights.
};

/// A revision that has changed no weights is no further model.
Result<std::vector<StoredModel>> models_of(const Cache& cache, const std::string& repository) {
  std::vector<StoredModel> models;
  const auto add = [&](CachedModel listed, const std::string& weights,
                       const std::vector<std::string>& paths) {
    listed.bytes = total_size(paths);
    auto same = std::ranges::find(models, real_path(weights), &StoredModel::weights);
    if (same == models.end()) same = models.insert(same, {std::move(listed), real_path(weights)});
    same->paths.insert(same->paths.end(), paths.begin(), paths.end());
  };
  const std::map<std::string, std::string> refs = cache.refs();
  KEEL_ASSIGN(std::vector<Revision> snapshots, snapshots_of(cache));
  const auto is_main = [&](const Revision& each) {
    return refs.contains("main") && refs.at("main") == each.commit;
  };
  std::ranges::partition(snapshots, is_main);
  for (const Revision& snapshot : snapshots) {
    std::string revision = "@" + snapshot.commit;
    for (const auto& [ref, commit] : refs) revision = commit == snapshot.commit ? "@" + ref : revision;
    const std::string name = repository + (is_main(snapshot) ? "" : revision);
    for (const std::string& model : gguf_models_among(snapshot.files)) {
      const std::string path = cache.path(snapshot.commit, model);
      add({fmt::format("{}:{}", name, quant_of(snapshot.files, model)), path}, path,
          paths_of(cache, snapshot, model));
    }
    const std::string folder = cache.path(snapshot.commit);
    const auto weights = weight_files(snapshot.files, folder);
    if (snapshot.files.contains(kConfigFile) && weights.ok())
      add({name, folder}, cache.path(snapshot.commit, weights->front()), paths_of(cache, snapshot, ""));
  }
  return models;
}

/// The name of the blob that a file of a snapshot links to. It is empty for a file that holds its own
/// contents, or that points anywhere else.
std::string blob_of(const Cache& cache, const fs::path& path) {
  std::error_code failure;
  const fs::path target = (path.parent_path() / fs::read_symlink(path, failure)).lexically_normal();
  const bool is_blob = !failure && fs::equivalent(target.parent_path(), cache.folder() + "/blobs", failure);
  return is_blob ? target.filename().string() : "";
}

Status remove_all(const std::string& path) {
  std::error_code failure;
  fs::remove_all(path, failure);
  return failure ? system_failure(failure.value(), "cannot remove " + path) : Status();
}

/// Fails if another program is downloading into the repository.
Status check_not_downloading(const Cache& cache) {
  const fs::path folder = fs::path(cache.lock_path("any")).parent_path();
  KEEL_ASSIGN(const std::vector<std::string> locks, names_in(folder));
  for (const std::string& name : locks) {
    const Result<Descriptor> lock = try_lock_file(folder / name);
    if (lock.ok() && !lock->valid())
      return {StatusCode::kUnavailable,
              "another program is downloading it. Try again when that has finished."};
  }
  return {};
}

/// Removes files of snapshots, and then the blobs that only they have linked to.
Status remove_files(const Cache& cache, const std::vector<std::string>& paths) {
  std::set<std::string> blobs;
  for (const std::string& path : paths) {
    blobs.insert(blob_of(cache, path));
    KEEL_TRY(remove_all(path));
  }
  blobs.erase("");
  KEEL_ASSIGN(const std::vector<Revision> snapshots, snapshots_of(cache));
  for (const Revision& snapshot : snapshots) {
    for (const std::string& file : snapshot.files)
      blobs.erase(blob_of(cache, cache.path(snapshot.commit, file)));
  }
  for (const std::string& blob : blobs) KEEL_TRY(remove_all(cache.blob_path(blob)));
  return {};
}

/// Unlike a download, it takes no near match.
Result<const StoredModel*> find_listed(std::span<const StoredModel> models, std::string_view name) {
  std::vector<std::string> offers;
  const StoredModel* found = nullptr;
  for (const StoredModel& model : models) {
    if (model.listed.name == name) return &model;
    if (ascii_lower(model.listed.name) == ascii_lower(name)) found = &model;
    offers.push_back(printable(model.listed.name));
  }
  if (found != nullptr) return found;
  return error(StatusCode::kNotFound, "the cache has no model of exactly that name. It has {}.",
               offers.empty() ? "only other files of the repository" : join(offers, ", "));
}

Status remove_named(const Cache& cache, const std::string& repository, std::string_view name) {
  if (!is_folder(cache.folder())) return {StatusCode::kNotFound, "the cache does not have it"};
  KEEL_ASSIGN(const std::vector<StoredModel> models, models_of(cache, repository));
  KEEL_TRY(check_not_downloading(cache));
  if (name == repository && models.size() <= 1) return remove_all(cache.folder());
  KEEL_ASSIGN(const StoredModel* model, find_listed(models, name));
  KEEL_TRY(remove_files(cache, model->paths));

  const std::map<std::string, std::string> refs = cache.refs();
  KEEL_ASSIGN(const std::vector<Revision> snapshots, snapshots_of(cache));
  for (const Revision& snapshot : snapshots) {
    if (!snapshot.files.empty()) continue;
    KEEL_TRY(remove_all(cache.path(snapshot.commit)));
    for (const auto& [ref, own] : refs)
      KEEL_TRY(own == snapshot.commit ? remove_all(cache.folder() + "/refs/" + ref) : Status());
  }
  const bool is_empty =
      files_below(cache.folder() + "/snapshots").empty() && files_below(cache.folder() + "/blobs").empty();
  return is_empty ? remove_all(cache.folder()) : Status();
}

}  // namespace

Result<std::vector<CachedModel>> list_cached(const std::string& root) {
  constexpr std::string_view kPrefix = "models--";
  KEEL_ASSIGN(const std::vector<std::string> folders, names_in(root));
  std::vector<CachedModel> models;
  for (const std::string& folder : folders) {
    if (!folder.starts_with(kPrefix)) continue;
    std::string repository = folder.substr(kPrefix.size());
    if (const std::size_t slash = repository.find("--"); slash != std::string::npos)
      repository.replace(slash, 2, "/");
    KEEL_ASSIGN(const std::vector<StoredModel> stored, models_of(Cache(root, repository), repository));
    for (const StoredModel& model : stored) models.push_back(model.listed);
  }
  std::ranges::sort(models, {}, &CachedModel::name);
  return models;
}

Result<std::uint64_t> remove_cached(const std::string& root, std::string_view name) {
  KEEL_ASSIGN(const ModelName parsed, parse_model_name(name));
  if (root.empty())
    return Status(StatusCode::kNotFound, "there is no cache, as HOME is not set. Set HF_HOME.");
  const Cache cache(root, parsed.repository);
  const std::uint64_t before = own_size(cache.folder());
  KEEL_TRY(remove_named(cache, parsed.repository, trim(name)).within(trim(name)));
  return before - std::min(before, own_size(cache.folder()));
}

}  // namespace keel::hub
