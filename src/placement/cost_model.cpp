#include "placement/cost_model.h"

#include <algorithm>
#include <numeric>

#include "comm/network_group.h"
#include "graph/op_table.h"

namespace keel::engine {
namespace {

double matmul_seconds(const Graph& graph, const Node& node, const Rates& rates) {
  if (!is_matmul(node.op)) return 0;
  const TensorType& weight = graph[node.inputs[1]].type;
  const auto uses = static_cast<double>(node.type.shape.row_count());
  const double matrices = weight.shape.rank() == 2 ? 1 : static_cast<double>(weight.shape[0]);
  const double operations = 2 * uses * static_cast<double>(weight.shape.element_count()) / matrices;
  const double bytes = static_cast<double>(weight.bytes()) * std::min(uses / matrices, 1.0);
  return std::max(bytes / rates.memory_bytes_per_second, operations / rates.operations_per_second);
}

bool is_reduction(const plan::Exchange& exchange) {
  return exchange.collective.kind == plan::Collective::Kind::kSum ||
         exchange.collective.kind == plan::Collective::Kind::kLookup;
}

comm::Traffic traffic_of(const plan::Exchange& exchange, std::size_t ranks) {
  return (is_reduction(exchange) ? comm::all_reduce_traffic : comm::all_gather_traffic)(exchange.type.bytes(),
                                                                                        ranks);
}

Result<CostEstimate::Speed> predict(const Graph& whole, std::span<const double> shares, const Rates& rates) {
  std::vector<double> slowest;  // Before each exchange.
  double network = 0;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    KEEL_ASSIGN(const plan::Shard shard, plan::shard_graph(whole, shares, rank));
    slowest.resize(shard.exchanges.size());
    Value next{0};
    for (std::size_t i = 0; i < slowest.size(); ++i) {
      double seconds = 0;
      for (; next.id < shard.exchanges[i].before.id; ++next.id)
        seconds += matmul_seconds(shard.graph, shard.graph[next], rates);
      slowest[i] = std::max(slowest[i], seconds);
      if (rank > 0) continue;
      const comm::Traffic traffic = traffic_of(shard.exchanges[i], shares.size());
      network += static_cast<double>(traffic.steps) * rates.link_latency_seconds +
                 static_cast<double>(traffic.bytes) / rates.link_bytes_per_second;
    }
  }
  double alone = 0;
  for (const Node& node : whole.nodes()) alone += matmul_seconds(whole, node, rates);
  const double together = std::accumulate(slowest.begin(), slowest.end(), network);
  const auto tokens = static_cast<double>(whole.capacities().front());
  return CostEstimate::Speed{tokens / together, tokens / alone, network / together};
}

}  // namespace

Result<CostEstimate> estimate_costs(std::span<const Graph> graphs, std::span<const double> shares,
                                    const Rates& rates) {
  CostEstimate estimate{.collectives = {{"all-reduce"}, {"all-gather"}}};
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    KEEL_ASSIGN(const plan::Shard shard, plan::shard_graph(graphs.front(), shares, rank));
    CostEstimate::RankMemory& memory =
        estimate.ranks.emplace_back(CostEstimate::RankMemory{shares[rank] / total});
    for (const Node& node : shard.graph.nodes()) {
      if (node.op == Op::kWeight) memory.weights += node.type.bytes();
      if (node.op == Op::kState) memory.state += node.type.bytes();
    }
    if (rank > 0) continue;
    for (const plan::Exchange& exchange : shard.exchanges) {
      CostEstimate::Collectives& kind = estimate.collectives[is_reduction(exchange) ? 0 : 1];
      ++kind.count;
      kind.bytes += exchange.type.bytes();
      kind.sent += traffic_of(exchange, shares.size()).bytes;
    }
  }
  KEEL_ASSIGN(estimate.prompt, predict(graphs.back(), shares, rates));
  KEEL_ASSIGN(estimate.decode, predict(graphs.front(), shares, rates));
  return estimate;
}

}  // namespace keel::engine
