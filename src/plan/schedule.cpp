#include "plan/schedule.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace keel::plan {
namespace {

std::vector<Value> inputs_of(const Graph& graph) {
  std::vector<Value> inputs;
  for (const Value parameter : graph.parameters()) {
    if (graph[parameter].op == Op::kInput) inputs.push_back(parameter);
  }
  return inputs;
}

std::map<std::int32_t, std::size_t> positions_of(std::span<const Value> values) {
  std::map<std::int32_t, std::size_t> positions;
  for (const Value value : values) positions.emplace(value.id, positions.size());
  return positions;
}

/// Hands out buffers, all of which are free at first, and adds to their sizes as needed.
class BufferPool {
 public:
  explicit BufferPool(std::vector<std::size_t>& sizes) : sizes_(sizes) {
    for (std::size_t index = 0; index < sizes.size(); ++index) give_back(index);
  }

  /// The smallest free buffer that is large enough, or else the largest, which grows.
  std::size_t take(std::size_t bytes) {
    if (free_.empty()) {
      sizes_.push_back(bytes);
      return sizes_.size() - 1;
    }
    auto fit = free_.lower_bound({bytes, 0});
    if (fit == free_.end()) --fit;
    const std::size_t index = fit->second;
    free_.erase(fit);
    sizes_[index] = std::max(sizes_[index], bytes);
    return index;
  }
  void give_back(std::size_t index) { free_.emplace(sizes_[index], index); }

 private:
  std::vector<std::size_t>& sizes_;
  std::set<std::pair<std::size_t, std::size_t>> free_;
};

class Scheduler {
 public:
  Scheduler(const Graph& graph, std::span<const Segment> segments, std::span<const Pause> pauses, Plan& plan)
      : graph_(graph),
        segments_(segments),
        pauses_(pauses),
        inputs_(positions_of(inputs_of(graph))),
        outputs_(positions_of(graph.outputs())),
        staging_(plan.staging) {
    for (Arena& arena : plan.arenas) {
      homes_.push_back(arena.group.value_or(homes_.size()));
      arenas_.emplace_back(arena.buffers);
    }
  }

  Schedule run() && {
    for (std::size_t at = 0; at < segments_.size(); ++at) {
      for (const Value value : ports(at))
        copies_[value.id].try_emplace(homes_[segments_[at].device], Copy{at}).first->second.last = at;
    }
    for (std::size_t at = 0; at < segments_.size(); ++at) {
      add_pauses_before(segments_[at].subgraph.origins.back());
      add_steps(at);
    }
    add_pauses_before({static_cast<std::int32_t>(graph_.nodes().size())});
    schedule_.input_count = inputs_.size();
    schedule_.output_count = outputs_.size();
    return std::move(schedule_);
  }

 private:
  /// A value in one arena. It arrives once, and stays until the last segment there that uses it.
  struct Copy {
    std::size_t first = 0;
    std::size_t last = 0;
    std::size_t buffer = 0;
    std::size_t staging = 0;  ///< Through which it arrives, if from another device.
    bool came_with_pause = false;
  };

  /// The values that enter a segment or leave it.
  std::vector<Value> ports(std::size_t at) const {
    const Subgraph& part = segments_[at].subgraph;
    std::vector<Value> values = inputs_of(part.graph);
    values.insert(values.end(), part.graph.outputs().begin(), part.graph.outputs().end());
    for (Value& value : values) value = part.origin(value);
    return values;
  }

  Copy& copy_of(Value value, std::size_t device) { return copies_.at(value.id).at(homes_[device]); }

  void add_move(Step::Kind kind, std::size_t device, std::size_t index, Value value) {
    schedule_.steps.push_back(
        {kind, device, index, graph_[value].type, graph_[value].extent, copy_of(value, device).buffer});
  }

  void bring_in(Value value, std::size_t device) {
    if (graph_[value].op == Op::kInput)
      return add_move(Step::Kind::kInput, device, inputs_.at(value.id), value);
    add_move(Step::Kind::kReceive, device, copy_of(value, device).staging, value);
    staging_.give_back(copy_of(value, device).staging);
  }

  void send_out(Value value, std::size_t device) {
    for (auto& [home, copy] : copies_.at(value.id)) {
      if (home == homes_[device]) continue;
      copy.staging = staging_.take(graph_[value].type.bytes());
      add_move(Step::Kind::kSend, device, copy.staging, value);
      schedule_.transfers.push_back({value, device, segments_[copy.first].device});
    }
    if (outputs_.contains(value.id)) add_move(Step::Kind::kOutput, device, outputs_.at(value.id), value);
  }

  /// An input is written at once, so that its host buffer is free again by the next pause.
  void add_pauses_before(Value node) {
    for (; next_pause_ < pauses_.size() && pauses_[next_pause_].before.id <= node.id; ++next_pause_) {
      schedule_.steps.push_back({.kind = Step::Kind::kPause, .index = next_pause_});
      const Value input = pauses_[next_pause_].input;
      for (auto& [home, copy] : copies_[input.id]) {
        copy.buffer = arenas_[home].take(graph_[input].type.bytes());
        copy.came_with_pause = true;
        bring_in(input, segments_[copy.first].device);
      }
    }
  }

  void add_steps(std::size_t at) {
    const std::size_t device = segments_[at].device;
    Part part{segments_[at].subgraph.graph};
    const std::vector<Value> values = ports(at);
    const std::size_t input_count = values.size() - part.graph.outputs().size();
    for (std::size_t i = 0; i < values.size(); ++i) {
      Copy& copy = copy_of(values[i], device);
      const bool arrives = copy.first == at && !copy.came_with_pause;
      if (arrives) copy.buffer = arenas_[homes_[device]].take(graph_[values[i]].type.bytes());
      if (arrives && i < input_count) bring_in(values[i], device);
      (i < input_count ? part.inputs : part.outputs).push_back(copy.buffer);
    }
    schedule_.steps.push_back({Step::Kind::kRun, device, at});
    schedule_.parts.push_back(std::move(part));
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (i >= input_count) send_out(values[i], device);
      if (const Copy& copy = copy_of(values[i], device); copy.last == at)
        arenas_[homes_[device]].give_back(copy.buffer);
    }
  }

  const Graph& graph_;
  std::span<const Segment> segments_;
  std::span<const Pause> pauses_;
  std::size_t next_pause_ = 0;
  std::map<std::int32_t, std::size_t> inputs_;
  std::map<std::int32_t, std::size_t> outputs_;
  std::map<std::int32_t, std::map<std::size_t, Copy>> copies_;  ///< By value, then by home.
  std::vector<std::size_t> homes_;  ///< For each device, the one whose arena it uses.
  std::vector<BufferPool> arenas_;
  BufferPool staging_;
  Schedule schedule_;
};

}  // namespace

Result<std::vector<Segment>> cut_graph(const Graph& graph, std::span<const std::size_t> devices,
                                       std::span<const Pause> pauses) {
  std::vector<std::vector<Value>> runs;
  std::vector<bool> leaves_its_run(devices.size());
  for (const Value output : graph.outputs()) leaves_its_run[output.id] = true;
  for (Value value{0}; value.id < std::ssize(devices); ++value.id) {
    if (!is_computation(graph[value].op)) continue;
    bool follows_pause = false;
    for (; !pauses.empty() && pauses.front().before.id <= value.id; pauses = pauses.subspan(1))
      follows_pause = true;
    if (runs.empty() || follows_pause || devices[runs.back().front().id] != devices[value.id])
      runs.emplace_back();
    runs.back().push_back(value);
    for (const Value input : graph[value].inputs) {
      const Value root = graph[input].layout.root;
      if (root.id < runs.back().front().id) leaves_its_run[root.id] = true;
    }
  }
  std::vector<Segment> segments;
  for (const std::vector<Value>& run : runs) {
    std::vector<Value> outputs;
    std::copy_if(run.begin(), run.end(), std::back_inserter(outputs),
                 [&](Value value) { return leaves_its_run[value.id]; });
    KEEL_ASSIGN(Subgraph subgraph, extract_subgraph(graph, run, outputs));
    segments.push_back({devices[run.front().id], std::move(subgraph)});
  }
  return segments;
}

Schedule make_schedule(const Graph& graph, std::span<const Segment> segments, std::span<const Pause> pauses,
                       Plan& plan) {
  for (const Segment& segment : segments) {
    std::size_t& workspace = plan.arenas[segment.device].workspace;
    workspace = std::max(workspace, segment.workspace_bytes);
  }
  Schedule schedule = Scheduler(graph, segments, pauses, plan).run();
  for (Arena& arena : plan.arenas) {
    if (arena.group) arena.buffers = plan.arenas[*arena.group].buffers;
  }
  return schedule;
}

}  // namespace keel::plan
