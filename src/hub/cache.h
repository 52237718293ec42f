#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "hub/client.h"
#include "keel/base/status.h"

namespace keel::hub {

/// The paths of the files at any depth of a folder, relative to it.
std::set<std::string> files_below(const std::string& folder);

/// One repository's part of the cache that huggingface_hub keeps:
///
///     models--OWNER--NAME/blobs/ETAG                contents; ETAG.incomplete while they arrive
///     models--OWNER--NAME/snapshots/COMMIT/FILE     a relative link to a blob
///     models--OWNER--NAME/refs/REVISION             the commit last fetched, as for "main"
///     .locks/models--OWNER--NAME/ETAG.lock          held while a blob or a link to it is made
class Cache {
 public:
  Cache(const std::string& root, const std::string& repository);

  const std::string& folder() const { return folder_; }
  /// The snapshot's folder if `name` is empty.
  std::string path(const std::string& commit, const std::string& name = {}) const;
  std::string blob_path(const std::string& etag) const { return folder_ + "/blobs/" + etag; }
  std::string lock_path(const std::string& etag) const { return locks_ + "/" + etag + ".lock"; }

  bool has(const std::string& commit, const std::string& name) const;
  bool has_blob(const RemoteFile& file) const;
  /// What is on disk: the revision's commit. For "main", then those that no revision names, from the newest,
  /// since they are its earlier commits.
  std::vector<Revision> revisions(const std::string& ref) const;
  /// The commit of each branch or tag.
  std::map<std::string, std::string> refs() const;

  /// Makes the folders for blobs and locks.
  Status prepare() const;
  Status link(const std::string& commit, const std::string& name, const std::string& etag) const;
  Status set_ref(const std::string& ref, const std::string& commit) const;

 private:
  std::string commit_of(const std::string& ref) const;

  std::string folder_;
  std::string locks_;
};

}  // namespace keel::hub
