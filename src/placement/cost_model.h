#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "keel/graph/graph.h"
#include "plan/shard.h"

// A model of the speed of a tensor split. Between two collectives, the slowest rank sets the pace. A token
// waits for its weights to be read, a prompt for their arithmetic, and a collective for its steps and bytes.
// Attention and the other ops are left out, so it describes a short context.

namespace keel::engine {

/// Of one rank.
struct Rates {
  double link_bytes_per_second = 1.25e9;  ///< Each way.
  double link_latency_seconds = 30e-6;    ///< One way.
  double memory_bytes_per_second = 50e9;
  double operations_per_second = 2e12;  ///< A multiply-add is two.
};

struct CostEstimate {
  struct RankMemory {
    double share = 0;  ///< Of 1.
    std::uint64_t weights = 0;
    std::uint64_t state = 0;
  };
  /// All of one kind, for one token.
  struct Collectives {
    std::string_view name;
    std::size_t count = 0;
    std::uint64_t bytes = 0;  ///< Of their values.
    std::uint64_t sent = 0;   ///< By each rank, over a network.
  };
  struct Speed {
    double together = 0;       ///< In tokens per second.
    double alone = 0;          ///< Of one rank that could hold it all.
    double network_share = 0;  ///< Of the time together.
  };

  std::vector<RankMemory> ranks;
  std::vector<Collectives> collectives;
  Speed prompt;
  Speed decode;
};

/// `graphs` are those of a context: the first takes one token, and the last a full pass.
Result<CostEstimate> estimate_costs(std::span<const Graph> graphs, std::span<const double> shares,
                                    const Rates& rates);

}  // namespace keel::engine
