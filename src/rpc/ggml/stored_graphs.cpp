#include "rpc/ggml/stored_graphs.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::worker::ggml {

Status StoredGraphs::add(std::uint64_t id, const std::shared_ptr<Programs::Graph>& graph,
                         std::uint64_t quota) {
  if (entries_.size() == kMostGraphs && !entries_.contains(id)) {
    entries_.clear();
    holders_.clear();
    bytes_ = 0;
  }
  Entry& entry = entries_[id];
  if (entry.payload && --holders_[entry.payload] == 0) {
    bytes_ -= entry.payload->size();
    holders_.erase(entry.payload);
  }
  entry = {graph->description.payload(), graph};
  if (holders_[entry.payload]++ == 0) bytes_ += entry.payload->size();
  const std::uint64_t limit = std::clamp(quota, kLeastBytes, kMostBytes);
  if (bytes_ <= limit) return {};
  return error(StatusCode::kOutOfRange, "a client may store at most {} of graphs on a device",
               format_bytes(limit));
}

Result<std::shared_ptr<Programs::Graph>> StoredGraphs::find(std::uint64_t id, const Dialect& dialect,
                                                            const Memory& memory, Programs& programs) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return error(kInvalid, "the device has no graph with the id {}", id);
  if (auto graph = found->second.graph.lock()) return graph;
  Result<Description> parsed = Description::parse(found->second.payload, dialect, memory);
  KEEL_TRY(parsed.status().within("a buffer of the graph has been freed"));
  std::shared_ptr<Programs::Graph> graph = programs.find_or_add(*std::move(parsed));
  found->second.graph = graph;
  return graph;
}

}  // namespace keel::worker::ggml
