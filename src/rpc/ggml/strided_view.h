#pragma once

#include <optional>

#include "keel/graph/builder.h"
#include "rpc/ggml/layout.h"

namespace keel::worker::ggml {

/// `part` as a view of `whole`, a contiguous value at this address that contains it. The result has the
/// part's values in order, under some shape. Nothing if reshapes, slices and a permutation cannot express it.
std::optional<Value> strided_view(GraphBuilder& builder, Value whole, std::uint64_t address,
                                  const Layout& part);

}  // namespace keel::worker::ggml
