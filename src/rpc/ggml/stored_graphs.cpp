#include "rpc/ggml/stored_graphs.h"

#include "base/errors.h"
#include "base/strings.h"

namespace keel::worker::ggml {

Status StoredGraphs::add(std::uint64_t id, const std::shared_ptr<Programs::Graph>& graph) {
  if (entries_.size() == kMostGraphs && !entries_.contains(id)) {
    entries_.clear();
    bytes_ = 0;
  }
  Entry& entry = entries_[id];
  if (entry.payload) bytes_ -= entry.payload->size();
  entry = {graph->description.payload(), graph};
  bytes_ += entry.payload->size();
  if (bytes_ <= kMostBytes) return {};
  return error(StatusCode::kOutOfRange, "a device stores at most {} of graphs", format_bytes(kMostBytes));
}

Result<std::shared_ptr<Programs::Graph>> StoredGraphs::find(std::uint64_t id, const Dialect& dialect,
                                                            const Memory& memory, Programs& programs) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return error(kInvalid, "the device has no graph with the id {}", id);
  if (auto graph = found->second.graph.lock()) return graph;
  Result<Description> parsed = Description::parse(found->second.payload, dialect, memory);
  KEEL_TRY(parsed.status().within("a buffer of the graph has been freed"));
  const std::shared_ptr<Programs::Graph> graph = programs.find_or_add(*std::move(parsed));
  found->second.graph = graph;
  return graph;
}

}  // namespace keel::worker::ggml
