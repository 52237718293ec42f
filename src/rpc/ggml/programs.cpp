#include "rpc/ggml/programs.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "plan/planner.h"
#include "rpc/ggml/host_ops.h"

namespace keel::worker::ggml {
namespace {

constexpr std::uint64_t kMostIdleBytes = std::uint64_t{256} << 20;

std::uint64_t host_bytes(const Translation& translation) {
  constexpr std::uint64_t kBookkeeping = 16 << 10;
  constexpr std::uint64_t kNodeBytes = 1 << 10;
  std::uint64_t bytes = kBookkeeping + translation.graph.nodes().size() * kNodeBytes;
  for (const Translation::Input& input : translation.inputs)
    bytes = plan::add_bytes(bytes, input.type.bytes());
  for (const Translation::Output& output : translation.outputs)
    bytes = plan::add_bytes(bytes, output.layout.dense_bytes());
  return bytes;
}

int matmul_bits_of(const Device& device) {
  for (const auto& [key, value] : device.info().properties) {
    if (key == "matmul_bits") return parse_number<int>(value).value_or(0);
  }
  return Target().matmul_bits;
}

/// Fills the inputs that change from run to run. Stops at the first assumption that does not hold, and
/// returns it.
Result<Assumptions> fill_inputs(Programs::Segment& segment, Memory& memory) {
  for (std::size_t i = 0; i < segment.inputs.size(); ++i) {
    const Translation::Input& input = segment.translation.inputs[i];
    const Status filled = input.is_constant ? Status() : input.fill(memory, segment.inputs[i].mutable_data());
    if (filled.code() == kAssumptionFails && input.assumes != 0) return input.assumes;
    KEEL_TRY(filled);
  }
  return Assumptions{0};
}

}  // namespace

Programs::Programs(Memory& memory, std::uint64_t quota, std::function<bool()> is_wanted)
    : memory_(memory), most_idle_bytes_(std::min(quota, kMostIdleBytes)), is_wanted_(std::move(is_wanted)) {}

std::shared_ptr<Programs::Graph> Programs::find_or_add(Description description) {
  if (const auto known = by_key_.find(description.key()); known != by_key_.end())
    return *known->second->place;
  Graph& graph = *graphs_.emplace_front(std::make_shared<Graph>(Graph{std::move(description)}));
  graph.place = graphs_.begin();
  bytes_ += graph.description.bytes();
  by_key_.emplace(graph.description.key(), &graph);
  shrink_to(most_idle_bytes_);
  return graphs_.front();
}

void Programs::drop_all() {
  by_key_.clear();
  graphs_.clear();
  bytes_ = 0;
}

void Programs::shrink_to(std::uint64_t bytes) {
  for (; bytes_ > bytes && graphs_.size() > 1; graphs_.pop_back()) {
    bytes_ -= graphs_.back()->bytes + graphs_.back()->description.bytes();
    by_key_.erase(graphs_.back()->description.key());
  }
  if (Graph& current = *graphs_.front(); current.bytes > bytes) {
    current.segments.clear();
    bytes_ -= std::exchange(current.bytes, 0);
  }
}

void Programs::charge(Graph& graph, Segment& segment, std::uint64_t bytes) {
  for (std::uint64_t* count : {&segment.bytes, &graph.bytes, &bytes_}) *count += bytes;
}

Result<Programs::Segment*> Programs::find_segment(Graph& graph, std::size_t first, const Target& target) {
  const std::pair key(first, target.assumptions);
  if (const auto found = graph.segments.find(key); found != graph.segments.end()) return &found->second;
  KEEL_ASSIGN(Translation translation, translate(graph.description, first, memory_, target));
  shrink_to(most_idle_bytes_);
  KEEL_TRY(memory_.check_host_room(host_bytes(translation)));
  Segment fresh{std::move(translation)};
  for (const Translation::Input& input : fresh.translation.inputs) {
    KEEL_ASSIGN(fresh.inputs.emplace_back(), HostBuffer::allocate(input.type.bytes()));
    if (input.is_constant) KEEL_TRY(input.fill(memory_, fresh.inputs.back().mutable_data()));
  }
  Segment& segment = graph.segments.emplace(key, std::move(fresh)).first->second;
  charge(graph, segment, host_bytes(segment.translation));
  return &segment;
}

Status Programs::compile(Graph& graph, Segment& segment, std::span<const Device> devices) {
  const Translation& translation = segment.translation;
  if (translation.needs_cpu) devices = devices.last(1);
  KEEL_ASSIGN(const plan::Plan plan,
              plan::Planner({&translation.graph, 1}, devices, devices.size() - 1).plan());
  segment.residents.clear();
  exec::TensorStore tensors;
  std::uint64_t bytes = 0;
  for (const plan::Resident& wanted : plan.residents) {
    Tensor& tensor = tensors[{wanted.device, wanted.node.name}];
    const auto address = translation.addresses.find(wanted.node.name);
    if (address == translation.addresses.end()) {
      KEEL_ASSIGN(tensor, devices[wanted.device].allocate(wanted.request()));
      bytes += wanted.bytes;
      continue;
    }
    KEEL_ASSIGN(auto promoted, memory_.promote(address->second, devices[wanted.device], wanted.request()));
    segment.residents.push_back(std::move(promoted.first));
    tensor = std::move(promoted.second);
  }
  segment.outputs.resize(translation.outputs.size());
  for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
    KEEL_ASSIGN(segment.outputs[i], HostBuffer::allocate(translation.outputs[i].layout.dense_bytes()));
  }
  KEEL_ASSIGN(segment.executor, exec::Executor::create(plan, devices, tensors, tensors));
  for (const plan::Footprint& footprint : plan.footprints) bytes += footprint.arena;
  charge(graph, segment, bytes);
  log_message(LogLevel::kDebug, fmt::format("compiled {} nodes, of which {} fall back to the CPU",
                                            translation.graph.nodes().size(), plan.fallbacks.size()));
  return {};
}

Result<Programs::Segment*> Programs::make_ready(Graph& graph, std::size_t first,
                                                std::span<const Device> devices) {
  for (Target target{.matmul_bits = matmul_bits_of(devices.front())};;) {
    KEEL_ASSIGN(Segment* const segment, find_segment(graph, first, target));
    KEEL_ASSIGN(const Assumptions failed, fill_inputs(*segment, memory_));
    target.assumptions &= ~failed;
    if (failed != 0) continue;
    if (!segment->executor) KEEL_TRY(compile(graph, *segment, devices));
    return segment;
  }
}

Status Programs::store_results(const Segment& segment) {
  for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
    const Translation::Output& output = segment.translation.outputs[i];
    const std::span<const std::byte> values = segment.outputs[i].bytes();
    if (!output.layout.is_dense()) KEEL_TRY(memory_.write(output.layout, values.data()));
    for (const Range range : output.ranges)
      KEEL_TRY(memory_.write(range.begin, values.subspan(range.begin - output.layout.address, range.size())));
  }
  return {};
}

void Programs::drop_stale() {
  const auto is_demoted = [](const std::shared_ptr<const Resident>& resident) {
    return resident->copies.empty();
  };
  if (std::exchange(seen_demotions_, memory_.demotions()) == memory_.demotions()) return;
  for (const std::shared_ptr<Graph>& graph : graphs_) {
    std::erase_if(graph->segments, [&](const auto& entry) {
      if (std::ranges::none_of(entry.second.residents, is_demoted)) return false;
      graph->bytes -= entry.second.bytes;
      bytes_ -= entry.second.bytes;
      return true;
    });
  }
}

Result<std::size_t> Programs::run_segment(Graph& graph, std::size_t first, std::span<const Device> devices) {
  if (const Step& step = graph.description.steps()[first]; runs_on_host(step)) {
    if (const Status ran = run_on_host(step, memory_); !ran.ok()) return graph.description.blame(step, ran);
    return first + 1;
  }
  Result<Segment*> ready = make_ready(graph, first, devices);
  if (ready.status().code() == StatusCode::kOutOfMemory) {
    shrink_to(0);
    ready = make_ready(graph, first, devices);
  }
  KEEL_ASSIGN(Segment* const segment, std::move(ready));
  KEEL_TRY(segment->executor->run({.inputs = segment->inputs, .outputs = segment->outputs}));
  KEEL_TRY(store_results(*segment));
  return segment->translation.end;
}

Status Programs::run(Graph& graph, std::span<const Device> devices) {
  graphs_.splice(graphs_.begin(), graphs_, graph.place);
  for (std::size_t next = 0; next < graph.description.steps().size();) {
    if (next > 0 && !is_wanted_()) return {StatusCode::kUnavailable, "the connection ended within a graph"};
    drop_stale();
    KEEL_ASSIGN(next, run_segment(graph, next, devices));
  }
  return {};
}

}  // namespace keel::worker::ggml
