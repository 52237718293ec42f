#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "comm/network_group.h"

namespace keel::comm {

/// This process's place among those that mpirun started.
struct Launch {
  std::size_t rank = 0;
  std::size_t size = 1;
};
/// Reads the environment, and loads nothing.
Launch find_launch() noexcept;

/// Processes that run one model together, and how they agree while they set it up. Every call but the
/// accessors is a collective.
class Job {
 public:
  /// Loads MPI, which is in a module beside libkeel.
  static Result<std::shared_ptr<Job>> join(double timeout_seconds);
  static Result<std::shared_ptr<Job>> create(std::unique_ptr<Network> network, const std::string& host);
  explicit Job(std::unique_ptr<Network> network) : group_(std::move(network)) {}

  NetworkGroup& group() { return group_; }
  std::size_t rank() const { return group_.rank(); }
  std::size_t size() const { return group_.size(); }
  /// "rank 1 (HOST)"
  std::string label(std::size_t rank) const;
  /// The ranks on this machine, this one included.
  std::vector<std::size_t> neighbours() const;

  /// Each rank's text, or else the failure of the first rank that has one.
  Result<std::vector<std::string>> gather(const Result<std::string>& own);

  /// Ends work in which any rank may have failed alone, before or between its calls of `gather`. It fails on
  /// every rank or on none.
  Status agree(const Status& own);

  using Setting = std::pair<std::string, std::string>;
  /// Fails, naming the rank and the setting, unless all ranks have the same.
  Status require_same(std::span<const Setting> settings);

 private:
  Result<std::vector<std::string>> gather_bytes(std::string_view own);

  NetworkGroup group_;
  std::vector<std::string> hosts_;
  bool failure_is_known_ = false;  ///< The last `gather` failed, on every rank.
};

}  // namespace keel::comm
