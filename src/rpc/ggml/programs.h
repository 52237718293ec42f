#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>

#include "exec/executor.h"
#include "rpc/ggml/ops.h"

namespace keel::worker::ggml {

/// Runs one client's graphs, and keeps the programs of the latest.
class Programs {
 public:
  /// Consecutive steps that run as one program.
  struct Segment {
    Translation translation;
    std::vector<HostBuffer> inputs;
    std::vector<HostBuffer> outputs;
    std::vector<std::shared_ptr<const Resident>> residents;
    std::optional<exec::Executor> executor;
    std::uint64_t bytes = 0;  ///< What it holds, apart from the client's weights and states.
  };
  struct Graph {
    Description description;
    std::map<std::pair<std::size_t, Assumptions>, Segment> segments;  ///< By their first step.
    std::uint64_t bytes = 0;                                          ///< Of the segments.
    std::list<std::shared_ptr<Graph>>::iterator place;                ///< In `graphs_`.
  };

  /// The programs that are not in use keep little memory, and never more than `quota`. A graph is given up
  /// between two of its programs once `is_wanted` is false.
  Programs(Memory& memory, std::uint64_t quota, std::function<bool()> is_wanted);

  /// Returns the graph that does the same as this one. It is valid until another is run, or `drop_all`.
  std::shared_ptr<Graph> find_or_add(Description description);
  /// Each op runs on the first device that takes it. On return, every result is in the client's memory.
  Status run(Graph& graph, std::span<const Device> devices);

  /// Lets go of the programs whose weights or states have been demoted, and so of their memory.
  void drop_stale();
  void drop_all();

 private:
  /// Drops programs, those of the oldest graphs first, until the others hold no more than this.
  void shrink_to(std::uint64_t bytes);
  void charge(Graph& graph, Segment& segment, std::uint64_t bytes);
  Result<Segment*> find_segment(Graph& graph, std::size_t first, const Target& target);
  Status compile(Graph& graph, Segment& segment, std::span<const Device> devices);
  /// Compiled, and with its inputs filled.
  Result<Segment*> make_ready(Graph& graph, std::size_t first, std::span<const Device> devices);
  /// Returns the step that comes next.
  Result<std::size_t> run_segment(Graph& graph, std::size_t first, std::span<const Device> devices);
  Status store_results(const Segment& segment);

  Memory& memory_;
  std::uint64_t most_idle_bytes_;
  std::function<bool()> is_wanted_;
  std::list<std::shared_ptr<Graph>> graphs_;  ///< The latest first.
  std::unordered_map<std::string_view, Graph*> by_key_;
  std::uint64_t bytes_ = 0;  ///< Of all descriptions and segments.
  std::uint64_t seen_demotions_ = 0;
};

}  // namespace keel::worker::ggml
