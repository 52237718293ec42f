#include "backends/cpu/compiler.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/lowering.h"
#include "base/checked.h"
#include "os/trace.h"

namespace keel::cpu {
namespace {

/// Moves canonical bytes between an arranged storage and the workspace, for an op that was not among
/// the storage's declared uses.
class CopyStep final : public Step {
 public:
  CopyStep(const Binding& binding, const Buffer& copy, std::size_t bytes, bool back)
      : storage_(static_cast<ArrangedStorage*>(binding.storage)),
        offset_(binding.offset),
        copy_(copy),
        bytes_(bytes),
        back_(back) {}

  std::int64_t units(const Run& /*run*/) const override { return 1; }
  Status run(const Run& run, std::int64_t /*begin*/, std::int64_t /*end*/,
             std::byte* /*scratch*/) const override {
    const std::span bytes(run.address(copy_), bytes_);
    return back_ ? storage_->write(offset_, bytes) : storage_->read_alone(offset_, bytes);
  }

 private:
  ArrangedStorage* storage_;  ///< Null when the graph is only being measured.
  std::size_t offset_;
  const Buffer& copy_;
  std::size_t bytes_;
  bool back_;
};

}  // namespace

Compiler::Compiler(const Graph& graph, const Machine& machine, std::span<const Binding> parameters,
                   std::span<const Binding> outputs)
    : graph_(graph), machine_(machine) {
  bind(graph.parameters(), parameters);
  bind(graph.outputs(), outputs);
}

void Compiler::bind(std::span<const Value> values, std::span<const Binding> bindings) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Binding& binding = bindings[i];
    const Buffer& place = lowered_.buffers.emplace_back(Buffer{binding.storage, binding.offset});
    bound_[values[i].id] = {binding, &place, &lowered_.buffers.emplace_back(Buffer{binding.storage, 0})};
  }
}

Result<std::unique_ptr<Program>> Compiler::compile() && {
  lower_graph(*this);
  KEEL_ASSIGN(const plan::ScratchLayout layout, plan::share_scratch(lifetimes_));
  for (Buffer& buffer : lowered_.buffers) {
    if (const auto found = lifetime_index_.find(&buffer); found != lifetime_index_.end()) {
      buffer.offset = layout.offsets[found->second];
    }
  }
  lowered_.scratch_offset = layout.bytes;
  lowered_.scratch_bytes =
      round_up(std::max<std::size_t>(lowered_.scratch_bytes, 1), plan::kScratchAlignment);
  const auto all_scratch = checked_mul(lowered_.scratch_bytes, static_cast<std::size_t>(machine_.threads));
  const auto total = all_scratch ? checked_add(*all_scratch, layout.bytes) : std::nullopt;
  if (!total) return Status(StatusCode::kOutOfMemory, "out of memory: the graph's rows are too long");
  lowered_.workspace_bytes = *total;
  return std::make_unique<Program>(std::move(lowered_), graph_.capacities().size());
}

const Buffer& Compiler::allocate(std::size_t bytes) {
  const Buffer& buffer = lowered_.buffers.emplace_back();
  lifetime_index_[&buffer] = lifetimes_.size();
  lifetimes_.push_back({bytes, std::numeric_limits<std::size_t>::max(), 0});
  return buffer;
}

const Buffer& Compiler::temporary(std::size_t bytes) { return use(allocate(bytes)); }

const Buffer& Compiler::use(const Buffer& buffer) { return *used_by_next_.emplace_back(&buffer); }

void Compiler::touch(const Buffer& buffer) {
  const auto found = lifetime_index_.find(&buffer);
  if (found == lifetime_index_.end()) return;
  plan::Lifetime& lifetime = lifetimes_[found->second];
  lifetime.first = std::min(lifetime.first, lowered_.steps.size());
  lifetime.last = lowered_.steps.size();
}

void Compiler::add_copy(const Buffer& copy, Value root, bool back) {
  touch(copy);
  lowered_.steps.push_back(
      std::make_unique<CopyStep>(bound_.at(root.id).binding, copy, graph_[root].type.bytes(), back));
}

const Buffer& Compiler::canonical(Value value) {
  const Value root = graph_[value].layout.root;
  const auto bound = bound_.find(root.id);
  if (bound == bound_.end()) {
    const Buffer*& buffer = results_[root.id];
    if (buffer == nullptr) buffer = &allocate(graph_[root].type.bytes());
    return use(*buffer);
  }
  if (bound->second.binding.arrangement == Arrangement::kCanonical) return *bound->second.place;
  const Buffer& copy = temporary(graph_[root].type.bytes());
  add_copy(copy, root, false);
  return copy;
}

Operand Compiler::result(Value value) {
  const Value root = graph_[value].layout.root;
  const Buffer& buffer = canonical(value);
  if (const auto bound = bound_.find(root.id); bound != bound_.end()) {
    lowered_.written.push_back(bound->second.binding.storage);
    if (&buffer != bound->second.place) write_backs_.push_back({&buffer, root});
  }
  return {buffer, graph_[value]};
}

std::optional<Arranged> Compiler::arranged(Value value, Arrangement arrangement) const {
  const Node& node = graph_[value];
  const auto bound = bound_.find(node.layout.root.id);
  if (is_view(node.op) || bound == bound_.end() || bound->second.binding.arrangement != arrangement)
    return std::nullopt;
  const Binding& binding = bound->second.binding;
  TensorType entry = binding.stored_type;
  entry.shape[0] = node.type.shape[0];
  if (entry != node.type) return std::nullopt;
  entry.shape[0] = 1;
  // A run of cache slots must start at 0, where segments are counted from.
  if (arrangement != Arrangement::kPanels && binding.offset != 0) return std::nullopt;
  PanelCache* cache =
      binding.storage != nullptr ? static_cast<ArrangedStorage*>(binding.storage)->cache.get() : nullptr;
  if (cache != nullptr && node.type != binding.stored_type) return std::nullopt;
  return Arranged{bound->second.storage, static_cast<std::int64_t>(binding.offset / entry.bytes()), cache};
}

void Compiler::add(std::unique_ptr<Step> step, std::size_t scratch_bytes) {
  for (const Buffer* buffer : std::exchange(used_by_next_, {})) touch(*buffer);
  step->op = graph_[current_].op;
  if (trace::enabled()) step->node_name = graph_[current_].name;
  lowered_.steps.push_back(std::move(step));
  lowered_.scratch_bytes = std::max(lowered_.scratch_bytes, scratch_bytes);
  for (const WriteBack& pending : std::exchange(write_backs_, {}))
    add_copy(*pending.copy, pending.root, true);
}

}  // namespace keel::cpu
