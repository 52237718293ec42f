#pragma once

#include "plan/schedule.h"

namespace keel::plan {

/// Adds a Borrowing and its schedule, which runs these segments, and grows the arenas and the staging
/// buffers. Returns false, and leaves the plan in no useful state, if the segments cannot borrow or would
/// gain nothing by it.
bool add_borrowing(const Graph& graph, std::span<const Segment> segments, Plan& plan);

}  // namespace keel::plan
