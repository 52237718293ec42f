#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "plan/assign.h"
#include "plan/plan.h"
#include "plan/schedule.h"

namespace keel::plan {

/// Makes plans for some graphs on some devices. It asks the devices, and allocates nothing on them.
///
/// The graphs are one computation at several capacities: they differ only in the sizes of their inputs
/// and of what follows from those. All get the same placement. Buffers are sized for the last one first,
/// so the largest should come last. Both spans must outlive the planner.
class Planner {
 public:
  /// The last `spare` devices have no stages, and take only ops that all the others decline.
  Planner(std::span<const Graph> graphs, std::span<const Device> devices, std::size_t spare = 0)
      : graphs_(graphs), devices_(devices), spare_(spare), takes_(devices.size()) {}

  /// If it is set and gives a number for a weight, a device that reads on demand keeps only so many of its
  /// matrices.
  std::function<std::optional<std::int64_t>(const Node& weight)> kept_matrices;

  /// Runs each op on its stage's device, or else on the next that takes it. No stages means device 0
  /// throughout. Fails with kUnsupported, naming the op, if no device takes one. Does not look at what
  /// memory is free.
  Result<Plan> plan(std::span<const Stage> stages = {});

  /// Adds a Borrowing to a plan: the last graph runs with these other stages, and a device borrows each
  /// weight that it then lacks. `layers` are the nodes before which the slots may be filled anew. Gives
  /// nothing if no expert would be borrowed, or if the graph has too few tokens for that to pay.
  Result<std::optional<Plan>> with_borrowing(Plan plan, std::span<const Stage> stages,
                                             std::span<const Value> layers);

  /// Runs each op on the first of `order` that takes it. The pauses are in order, and allow one run at a
  /// time.
  Result<Plan> plan_with_pauses(std::span<const std::size_t> order, std::span<const Pause> pauses) &&;

 private:
  /// For each device that has been asked, whether it takes each node in every graph.
  using Takes = std::vector<std::vector<bool>>;

  Status check(std::span<const Stage> stages) const;
  Status ask(std::size_t device);
  /// A device for each node.
  Result<std::vector<std::size_t>> assign(std::span<const Stage> stages, const Takes& refused);
  /// A device may decline in a segment what it took in the whole graph. Returns whether none did.
  Result<bool> confirm(std::span<Segment> segments, Takes& refused) const;
  Status add_residents(std::span<const Segment> segments, Plan& plan) const;
  Status add_arenas(Plan& plan) const;

  std::span<const Graph> graphs_;
  std::span<const Device> devices_;
  std::size_t spare_;
  Takes takes_;
  std::span<const std::size_t> order_;  ///< If not that of the list.
  std::span<const Pause> pauses_;
};

}  // namespace keel::plan
