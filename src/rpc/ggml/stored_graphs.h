#pragma once

#include <map>
#include <memory>

#include "rpc/ggml/programs.h"

namespace keel::worker::ggml {

/// The graphs that a client may run again on one device, by their ids. Nothing on the wire evicts a graph:
/// the client and the server both drop all of them when a new one arrives and there are kMostGraphs.
///
/// Only the payload is sure to be kept, and equal graphs share one. `Programs` bounds what is made from it.
class StoredGraphs {
 public:
  static constexpr std::size_t kMostGraphs = 1024;
  static constexpr std::uint64_t kMostBytes = std::uint64_t{16} << 30;

  /// A small quota still leaves this much, since it is meant for tensors.
  static constexpr std::uint64_t kLeastBytes = std::uint64_t{64} << 20;

  /// Replaces any graph with this id. Fails if the payloads would take more than the quota or kMostBytes.
  Status add(std::uint64_t id, const std::shared_ptr<Programs::Graph>& graph, std::uint64_t quota);
  /// Fails if there is no such graph, or if one of its buffers has been freed.
  Result<std::shared_ptr<Programs::Graph>> find(std::uint64_t id, const Dialect& dialect,
                                                const Memory& memory, Programs& programs);

 private:
  struct Entry {
    Description::Payload payload;
    std::weak_ptr<Programs::Graph> graph;
  };

  std::map<std::uint64_t, Entry> entries_;
  std::map<Description::Payload, int> holders_;  ///< How many entries share each payload.
  std::uint64_t bytes_ = 0;
};

}  // namespace keel::worker::ggml
