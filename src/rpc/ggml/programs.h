#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "exec/executor.h"
#include "rpc/ggml/ops.h"

namespace keel::worker::ggml {

/// Runs one client's graphs, and keeps the programs of the latest.
class Programs {
 public:
  /// The programs that are not in use keep little memory, and never more than `quota`. A graph is given up
  /// between two of its programs once `is_wanted` is false.
  Programs(Memory& memory, std::uint64_t quota, std::function<bool()> is_wanted);

  /// Each op runs on the first device that takes it. On return, every result is in the client's memory.
  Status run(const Description& description, std::span<const Device> devices);

  /// Lets go of the programs whose weights or states have been demoted, and so of their memory.
  void drop_stale();
  void drop_all() { graphs_.clear(); }

 private:
  struct Segment {
    Translation translation;
    std::vector<HostBuffer> inputs;
    std::vector<HostBuffer> outputs;
    std::vector<std::shared_ptr<const Resident>> residents;
    std::optional<exec::Executor> executor;
    std::uint64_t arena_bytes = 0;
  };
  struct KnownGraph {
    std::string key;
    std::map<std::pair<std::size_t, Masks>, Segment> segments;  ///< By their first step.
    std::uint64_t bytes = 0;  ///< What they hold, apart from weights and states.
  };

  /// Drops programs, those of the oldest graphs first, until the others hold no more than this.
  void shrink_to(std::uint64_t bytes);
  /// With its inputs filled.
  Result<Segment*> prepare(const Description& description, std::size_t first, Masks masks);
  Status compile(Segment& segment, std::span<const Device> devices);
  Result<Segment*> make_ready(const Description& description, std::size_t first,
                              std::span<const Device> devices);
  Status store_results(const Segment& segment);

  Memory& memory_;
  std::uint64_t most_idle_bytes_;
  std::function<bool()> is_wanted_;
  std::list<KnownGraph> graphs_;  ///< The latest first.
  std::uint64_t seen_demotions_ = 0;
};

}  // namespace keel::worker::ggml
