#include <algorithm>

#include "base/errors.h"
#include "device/state.h"
#include "graph/op_table.h"

namespace keel {
namespace {

using detail::Access;
using detail::ByteRange;
using detail::ProgramState;

bool is_written(const Graph& graph, Value value) {
  return !is_parameter(graph[value].op) || std::ranges::any_of(graph.uses(value), [](Use use) {
    return op_def(use.op).operands[static_cast<std::size_t>(use.operand)].kind == OperandDef::Kind::kState;
  });
}

Result<std::vector<backend::Region>> bind_all(const Graph& graph, std::span<const Value> values,
                                              std::span<const Tensor> tensors, std::string_view kind,
                                              ProgramState& program) {
  if (values.size() != tensors.size()) {
    return error(kInvalid, "the graph has {} {}, but {} tensors were given", values.size(), kind,
                 tensors.size());
  }
  std::vector<backend::Region> regions;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Status fit = check_owner(tensors[i], *program.device);
    if (fit.ok() && tensors[i].type() != graph[values[i]].type) {
      fit = error(kInvalid, "the tensor is {}", to_string(tensors[i].type()));
    }
    if (!fit.ok()) return fit.within("cannot bind " + to_string(graph, values[i]));
    program.tensors.push_back(tensors[i]);
    program.ranges.push_back(Access::range(tensors[i], is_written(graph, values[i])));
    regions.push_back(region_of(program.ranges.back()));
  }
  return regions;
}

/// In sorted ranges, each can conflict only if it does so with the earlier one that reaches furthest,
/// or with the last written one.
Status check_no_conflicts(const std::vector<ByteRange>& ranges) {
  ByteRange furthest;
  ByteRange last_written;
  for (const ByteRange& range : ranges) {
    if (range.conflicts_with(furthest) || range.conflicts_with(last_written)) {
      return error(kInvalid, "a tensor that the graph writes overlaps another of its tensors");
    }
    if (range.storage != furthest.storage || range.end > furthest.end) furthest = range;
    if (range.written) last_written = range;
  }
  return {};
}

}  // namespace

Status Support::check_complete(const Graph& graph) const noexcept {
  const auto declined = std::find(runs.begin(), runs.end(), false);
  if (declined == runs.end()) return {};
  const Value value{static_cast<std::int32_t>(declined - runs.begin())};
  return guarded([&] { return error(StatusCode::kUnsupported, "cannot run {}", to_string(graph, value)); });
}

bool ProgramState::conflicts_with(const ByteRange& range) const {
  const auto before = [](const ByteRange& a, const ByteRange& b) { return a.precedes(b); };
  auto own = std::lower_bound(ranges.begin(), ranges.end(), ByteRange{range.storage}, before);
  for (; own != ranges.end() && own->storage == range.storage; ++own) {
    if (own->conflicts_with(range)) return true;
  }
  return false;
}

std::size_t Program::workspace_bytes() const noexcept { return state_ ? state_->workspace_bytes : 0; }

Result<Program> Device::compile(const Graph& graph, std::span<const Tensor> parameters,
                                std::span<const Tensor> outputs) const noexcept {
  KEEL_ASSIGN(const Support support, query(graph));
  return detail::on_device(info().name, [&]() -> Result<Program> {
    KEEL_TRY(support.check_complete(graph));
    auto state = std::make_shared<ProgramState>();
    state->device = state_;
    state->capacities.assign(graph.capacities().begin(), graph.capacities().end());
    KEEL_ASSIGN(const auto bound_parameters,
                bind_all(graph, graph.parameters(), parameters, "parameters", *state));
    KEEL_ASSIGN(const auto bound_outputs, bind_all(graph, graph.outputs(), outputs, "outputs", *state));
    std::sort(state->ranges.begin(), state->ranges.end(), [](auto& a, auto& b) { return a.precedes(b); });
    KEEL_TRY(check_no_conflicts(state->ranges));
    KEEL_ASSIGN(state->backend,
                detail::not_null(state_->backend->compile(graph, bound_parameters, bound_outputs)));
    state->workspace_bytes = state->backend->workspace_bytes();
    Program program;
    Access::state(program) = std::move(state);
    return program;
  });
}

}  // namespace keel
