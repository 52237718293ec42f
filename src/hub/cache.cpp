#include "hub/cache.h"

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "base/errors.h"
#include "base/strings.h"
#include "os/files.h"

namespace keel::hub {
namespace {

namespace fs = std::filesystem;

Status make_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (!failure) return {};
  const Status cause = system_failure(failure.value(), "cannot create " + folder.string());
  return error(StatusCode::kIoError, "{} (HF_HUB_CACHE chooses where downloads go)", cause.message());
}

}  // namespace

std::set<std::string> files_below(const std::string& folder) {
  std::set<std::string> files;
  std::error_code failure;
  for (fs::recursive_directory_iterator entry(folder, failure), end; entry != end; entry.increment(failure)) {
    if (entry->is_regular_file(failure)) files.insert(entry->path().lexically_relative(folder).string());
  }
  return files;
}

Cache::Cache(const std::string& root, const std::string& repository) {
  const std::string name = "models--" + join(split(repository, '/'), "--");
  folder_ = (fs::path(root) / name).string();
  locks_ = (fs::path(root) / ".locks" / name).string();
}

std::string Cache::path(const std::string& commit, const std::string& name) const {
  return fmt::format("{}/snapshots/{}{}{}", folder_, commit, name.empty() ? "" : "/", name);
}

bool Cache::has(const std::string& commit, const std::string& name) const {
  std::error_code failure;
  return fs::is_regular_file(path(commit, name), failure);
}

bool Cache::has_blob(const RemoteFile& file) const {
  std::error_code failure;
  return fs::file_size(blob_path(file.etag), failure) == file.size && !failure;
}

std::vector<Revision> Cache::revisions(const std::string& ref) const {
  const std::string wanted = commit_of(ref);
  std::set<std::string> named;
  for (const auto& [other, commit] : refs()) named.insert(commit);
  std::vector<std::tuple<bool, fs::file_time_type, std::string>> commits;
  std::error_code failure;
  for (fs::directory_iterator entry(folder_ + "/snapshots", failure), end; entry != end;
       entry.increment(failure)) {
    const std::string commit = entry->path().filename().string();
    if (commit == wanted || commit == ref || (ref == "main" && !named.contains(commit)))
      commits.emplace_back(commit == wanted, entry->last_write_time(failure), commit);
  }
  std::sort(commits.rbegin(), commits.rend());
  std::vector<Revision> revisions;
  revisions.reserve(commits.size());
  for (const auto& [is_wanted, time, commit] : commits)
    revisions.push_back({commit, files_below(path(commit))});
  return revisions;
}

std::map<std::string, std::string> Cache::refs() const {
  std::map<std::string, std::string> commits;
  for (const std::string& ref : files_below(folder_ + "/refs")) commits[ref] = commit_of(ref);
  return commits;
}

Status Cache::prepare() const {
  KEEL_TRY(make_folder(folder_ + "/blobs"));
  return make_folder(locks_);
}

Status Cache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  const fs::path pointer = path(commit, name);
  const fs::path blob = blob_path(etag);
  KEEL_TRY(make_folder(pointer.parent_path()));
  std::error_code failure;
  if (!has(commit, name)) fs::remove(pointer, failure);  // It may dangle.
  fs::create_symlink(blob.lexically_relative(pointer.parent_path()), pointer, failure);
  if (!failure || has(commit, name)) return {};
  // A file system without links keeps the contents in the snapshot itself.
  fs::rename(blob, pointer, failure);
  return failure ? system_failure(failure.value(), "cannot create " + pointer.string()) : Status();
}

std::string Cache::commit_of(const std::string& ref) const {
  constexpr std::size_t kMaxBytes = 1024;
  const Result<std::string> commit = read_file(folder_ + "/refs/" + ref, kMaxBytes);
  return commit.ok() ? std::string(trim(*commit)) : "";
}

Status Cache::set_ref(const std::string& ref, const std::string& commit) const {
  if (commit_of(ref) == commit) return {};
  const fs::path path = folder_ + "/refs/" + ref;
  KEEL_TRY(make_folder(path.parent_path()));
  KEEL_ASSIGN(OutputFile file, OutputFile::create(path));
  KEEL_TRY(file.write(commit));
  return file.commit();
}

}  // namespace keel::hub
