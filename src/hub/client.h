#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "base/json.h"
#include "hub/http.h"
#include "keel/base/status.h"

namespace keel::hub {

/// The files of a repository at one commit.
struct Revision {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string url;
  std::string etag;  ///< Its checksum, which names its blob.
  std::uint64_t size = 0;
};

/// The hub's protocol for one repository, with redirects and retries. The token goes only to the
/// endpoint's own scheme, host and port. Every name that it returns is safe to use in a path.
class Client {
 public:
  static Result<Client> create(const Settings& settings, std::string repository, Reporter& reporter);

  /// The files of a branch, a tag or a commit. With `brief`, the server has one try and a few seconds.
  Result<Revision> list(const std::string& ref, bool brief);
  Result<RemoteFile> locate(const std::string& commit, const std::string& name);
  /// Passes exactly the bytes [begin, end) to `sink`, in order, however often the connection breaks
  /// and whether or not the server honours ranges.
  Status read(const RemoteFile& file, std::uint64_t begin, std::uint64_t end,
              const std::function<Status(std::string_view)>& sink);

 private:
  /// Sees each response in a chain of redirects, and says whether it has all that it needs.
  using Observer = std::function<bool(const Response&)>;

  Client(Http http, const Settings& settings, std::string origin, std::string repository, Reporter& reporter);

  /// One page of the API's answer.
  struct Page {
    Json json;
    std::string next_url;  ///< Empty on the last page.
  };
  Result<Page> read_page(const std::string& url, bool brief);
  Status list_tree(Revision& revision, bool brief);

  /// Follows redirects, and makes a failure of a response that is not a success.
  Outcome follow(Request request, const Observer& satisfied = {});
  Status refusal(const Response& response, const std::string& origin) const;
  /// Repeats `attempt` while its failure is transient. It may reset the count of failures.
  Status retry(int attempts, const std::function<Outcome(int& failures)>& attempt);

  Http http_;
  const Settings& settings_;
  std::string origin_;
  std::string repository_;
  Reporter& reporter_;
  bool ever_answered_ = false;
};

}  // namespace keel::hub
