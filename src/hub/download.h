#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "hub/cache.h"
#include "hub/client.h"
#include "hub/reporter.h"

namespace keel::hub {

/// Judges a file by its first bytes. It is called with more of them each time.
using PrefixCheck = std::function<Status(std::span<const std::byte> first_bytes)>;

/// Brings files of one commit into the cache.
class Downloader {
 public:
  Downloader(Client& client, const Cache& cache, Reporter& reporter, std::string commit)
      : client_(client), cache_(cache), reporter_(reporter), commit_(std::move(commit)) {}

  /// Does nothing if the file is there. It gets its name only when it is whole and verified. What has
  /// arrived is kept for the next call, unless it is wrong or `check` refused it.
  Status download(const std::string& name, const PrefixCheck& check = {});

 private:
  Status add_to_snapshot(const std::string& name, const PrefixCheck& check);

  Client& client_;
  const Cache& cache_;
  Reporter& reporter_;
  std::string commit_;
};

}  // namespace keel::hub
