#include "rpc/ggml/programs.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "keel/base/log.h"
#include "plan/planner.h"

namespace keel::worker::ggml {
namespace {

/// A prompt's, its last pass's and decoding's, for a few devices.
constexpr std::size_t kMostGraphs = 8;
constexpr std::uint64_t kMostIdleBytes = std::uint64_t{256} << 20;

std::uint64_t host_bytes(const Translation& translation) {
  constexpr std::uint64_t kBookkeeping = 16 << 10;
  std::uint64_t bytes = kBookkeeping;
  for (const Translation::Input& input : translation.inputs)
    bytes = plan::add_bytes(bytes, input.type.bytes());
  for (const Translation::Output& output : translation.outputs)
    bytes = plan::add_bytes(bytes, output.layout.dense_bytes());
  return bytes;
}

}  // namespace

Programs::Programs(Memory& memory, std::uint64_t quota, std::function<bool()> is_wanted)
    : memory_(memory), most_idle_bytes_(std::min(quota, kMostIdleBytes)), is_wanted_(std::move(is_wanted)) {}

void Programs::shrink_to(std::uint64_t bytes) {
  std::uint64_t held = 0;
  for (KnownGraph& graph : graphs_) {
    held += graph.bytes;
    if (held <= bytes) continue;
    graph.segments.clear();
    held -= std::exchange(graph.bytes, 0);
  }
}

Result<Programs::Segment*> Programs::prepare(const Description& description, std::size_t first, Masks masks) {
  auto& segments = graphs_.front().segments;
  auto found = segments.find({first, masks});
  if (found == segments.end()) {
    KEEL_ASSIGN(Translation translation, translate(description, first, masks));
    shrink_to(most_idle_bytes_);
    KEEL_TRY(memory_.check_host_room(host_bytes(translation)));
    Segment fresh{std::move(translation)};
    for (const Translation::Input& input : fresh.translation.inputs) {
      KEEL_ASSIGN(fresh.inputs.emplace_back(), HostBuffer::allocate(input.type.bytes()));
      if (input.is_constant) KEEL_TRY(input.fill(memory_, fresh.inputs.back().mutable_data()));
    }
    found = segments.emplace(std::pair(first, masks), std::move(fresh)).first;
    graphs_.front().bytes += host_bytes(found->second.translation);
  }
  Segment& segment = found->second;
  for (std::size_t i = 0; i < segment.inputs.size(); ++i) {
    const Translation::Input& input = segment.translation.inputs[i];
    if (!input.is_constant) KEEL_TRY(input.fill(memory_, segment.inputs[i].mutable_data()));
  }
  return &segment;
}

Status Programs::compile(Segment& segment, std::span<const Device> devices) {
  const Translation& translation = segment.translation;
  KEEL_ASSIGN(const plan::Plan plan,
              plan::Planner({&translation.graph, 1}, devices, devices.size() - 1).plan());
  segment.residents.clear();
  exec::TensorStore tensors;
  for (const plan::Resident& wanted : plan.residents) {
    KEEL_ASSIGN(auto promoted, memory_.promote(translation.addresses.at(wanted.node.name),
                                               devices[wanted.device], wanted.request()));
    segment.residents.push_back(std::move(promoted.first));
    tensors[{wanted.device, wanted.node.name}] = std::move(promoted.second);
  }
  segment.outputs.resize(translation.outputs.size());
  for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
    KEEL_ASSIGN(segment.outputs[i], HostBuffer::allocate(translation.outputs[i].layout.dense_bytes()));
  }
  KEEL_ASSIGN(segment.executor, exec::Executor::create(plan, devices, tensors, tensors));
  graphs_.front().bytes -= std::exchange(segment.arena_bytes, 0);
  for (const plan::Footprint& footprint : plan.footprints) segment.arena_bytes += footprint.arena;
  graphs_.front().bytes += segment.arena_bytes;
  log_message(LogLevel::kDebug, fmt::format("compiled {} nodes, of which {} fall back to the CPU",
                                            translation.graph.nodes().size(), plan.fallbacks.size()));
  return {};
}

Result<Programs::Segment*> Programs::make_ready(const Description& description, std::size_t first,
                                                std::span<const Device> devices) {
  Result<Segment*> segment = prepare(description, first, Masks::kRanges);
  if (segment.status().code() == kNotRanges) segment = prepare(description, first, Masks::kAny);
  if (segment.ok() && !(*segment)->executor) KEEL_TRY(compile(**segment, devices));
  return segment;
}

Status Programs::store_results(const Segment& segment) {
  for (std::size_t i = 0; i < segment.outputs.size(); ++i) {
    const Translation::Output& output = segment.translation.outputs[i];
    const std::byte* values = segment.outputs[i].data();
    const auto store_next = [&](std::uint64_t address, std::size_t size) -> Status {
      KEEL_ASSIGN(const std::span<std::byte> place, memory_.overwrite({address, address + size}));
      std::memcpy(place.data(), values, size);
      values += size;
      return {};
    };
    if (!output.layout.is_dense()) KEEL_TRY(output.layout.for_each_run(store_next));
    for (const Range range : output.ranges) {
      values = segment.outputs[i].data() + (range.begin - output.layout.address);
      KEEL_TRY(store_next(range.begin, range.size()));
    }
  }
  return {};
}

void Programs::drop_stale() {
  const auto is_demoted = [](const std::shared_ptr<const Resident>& resident) {
    return resident->copies.empty();
  };
  if (std::exchange(seen_demotions_, memory_.demotions()) == memory_.demotions()) return;
  for (KnownGraph& graph : graphs_) {
    for (auto& [start, segment] : graph.segments) {
      if (std::ranges::none_of(segment.residents, is_demoted)) continue;
      segment.executor.reset();
      segment.residents.clear();
    }
  }
}

Status Programs::run(const Description& description, std::span<const Device> devices) {
  const auto known = std::ranges::find(graphs_, description.key(), &KnownGraph::key);
  if (known != graphs_.end()) {
    graphs_.splice(graphs_.begin(), graphs_, known);
  } else {
    if (graphs_.size() == kMostGraphs) graphs_.pop_back();
    graphs_.push_front({description.key()});
  }
  for (std::size_t next = 0; next < description.steps().size();) {
    if (next > 0 && !is_wanted_()) return {StatusCode::kUnavailable, "the connection ended within a graph"};
    drop_stale();
    Result<Segment*> ready = make_ready(description, next, devices);
    if (ready.status().code() == StatusCode::kOutOfMemory) {
      shrink_to(0);
      ready = make_ready(description, next, devices);
    }
    KEEL_ASSIGN(Segment* const segment, std::move(ready));
    KEEL_TRY(segment->executor->run({.inputs = segment->inputs, .outputs = segment->outputs}));
    KEEL_TRY(store_results(*segment));
    next = segment->translation.end;
  }
  return {};
}

}  // namespace keel::worker::ggml
