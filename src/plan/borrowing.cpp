#include "plan/borrowing.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/checked.h"

namespace keel::plan {
namespace {

/// From this many rows for each expert on, sending an expert should take less time than multiplying on the
/// CPU.
constexpr std::int64_t kLeastUsesOfExpert = 32;
/// One piece is read while the one before it is written.
constexpr std::size_t kPieceBytes = std::size_t{32} << 20;

/// A slot that suits the weight, and that is not among those that its segment has taken.
std::size_t take_slot(const Resident& weight, std::set<std::size_t>& taken, std::vector<Resident>& slots) {
  std::size_t slot = 0;
  const auto suits = [&](const Resident& other) {
    return other.device == weight.device && other.node.type == weight.node.type && other.uses == weight.uses;
  };
  while (slot < slots.size() && (taken.contains(slot) || !suits(slots[slot]))) ++slot;
  if (slot == slots.size()) slots.push_back(weight);
  taken.insert(slot);
  return slot;
}

void set_threshold(const Graph& part, Value weight, Borrowing& borrowing) {
  for (const Node& node : part.nodes()) {
    if (node.op != Op::kExpertMatMul || node.inputs[1] != weight || !node.extent) continue;
    borrowing.tokens = node.extent;
    borrowing.least_tokens =
        std::max(borrowing.least_tokens,
                 ceil_div(kLeastUsesOfExpert * part[weight].type.shape[0], node.type.shape[1]));
  }
}

/// Puts the pieces of each segment's loans before its run. `ends` has the number of loans up to the end of
/// each segment.
void add_loan_steps(std::span<const std::size_t> ends, const Borrowing& borrowing, Plan& plan) {
  std::size_t largest = 0;
  for (const Resident& slot : borrowing.slots) largest = std::max(largest, slot.node.type.bytes());
  const std::size_t first_buffer = plan.staging.size();
  plan.staging.insert(plan.staging.end(), 2, std::min(largest, kPieceBytes));

  std::vector<Step> steps;
  std::size_t loan = 0;
  std::size_t pieces = 0;
  for (const Step& step : plan.schedules.back().steps) {
    for (; step.kind == Step::Kind::kRun && loan < ends[step.index]; ++loan) {
      const std::size_t bytes = borrowing.slots[borrowing.loans[loan].slot].node.type.bytes();
      for (std::size_t offset = 0; offset < bytes; offset += kPieceBytes) {
        Step piece{.kind = Step::Kind::kLend,
                   .device = borrowing.loans[loan].lender,
                   .index = first_buffer + pieces++ % 2,
                   .buffer = loan,
                   .offset = offset,
                   .size = std::min(bytes - offset, kPieceBytes)};
        steps.push_back(piece);
        piece.kind = Step::Kind::kBorrow;
        piece.device = step.device;
        steps.push_back(piece);
      }
    }
    steps.push_back(step);
  }
  plan.schedules.back().steps = std::move(steps);
}

}  // namespace

bool add_borrowing(const Graph& graph, std::span<const Segment> segments, Plan& plan) {
  std::map<std::string_view, std::set<std::size_t>> holders;
  for (const Resident& resident : plan.residents) holders[resident.node.name].insert(resident.device);

  Borrowing borrowing;
  std::set<std::string_view> lent;
  std::vector<std::size_t> ends;
  for (const Segment& segment : segments) {
    const Graph& part = segment.subgraph.graph;
    std::set<std::size_t> taken;
    for (const Value parameter : part.parameters()) {
      const Node& node = part[parameter];
      if (node.op == Op::kInput) continue;
      const std::set<std::size_t>& devices = holders.at(node.name);
      if (devices.contains(segment.device)) continue;
      if (node.op != Op::kWeight || !lent.insert(node.name).second) return false;
      const std::span<const Use> uses = part.uses(parameter);
      const Resident weight{segment.device, node, {uses.begin(), uses.end()}};
      borrowing.loans.push_back({node.name, *devices.begin(), take_slot(weight, taken, borrowing.slots)});
      set_threshold(part, parameter, borrowing);
    }
    ends.push_back(borrowing.loans.size());
  }
  if (!borrowing.tokens || borrowing.least_tokens > graph.capacities()[borrowing.tokens.id]) return false;

  plan.schedules.push_back(make_schedule(graph, segments, {}, plan));
  add_loan_steps(ends, borrowing, plan);
  plan.borrowing = std::move(borrowing);
  return true;
}

}  // namespace keel::plan
