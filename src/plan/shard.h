#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keel/base/status.h"
#include "keel/graph/graph.h"

// Tensor parallelism is a rewrite of one graph into an ordinary graph for each rank, its shard. Collectives
// are not ops. A shard has the rank's part as an output, and takes the combined value as an input, so no
// backend knows about them.

namespace keel::plan {

/// Positions [begin, begin + size) of one axis of a value.
struct Window {
  int axis = 0;
  std::int64_t begin = 0;
  std::int64_t size = 0;

  std::int64_t end() const { return begin + size; }
  auto operator<=>(const Window&) const = default;
};

/// How the ranks' parts make a whole value.
struct Collective {
  enum class Kind : std::uint8_t {
    kSum,        ///< Each rank multiplies a window of a matmul's inner dimension.
    kLookup,     ///< Each rank looks up its window of a table's rows, and gives zeros for other indices.
    kGather,     ///< Each rank computes a window of the value.
    kBroadcast,  ///< The one rank whose window is not empty computes the whole value.
  };

  Kind kind = Kind::kSum;
  int axis = 0;                       ///< Of the windows.
  std::vector<std::int64_t> borders;  ///< Rank r's window is [borders[r], borders[r + 1]).

  Window window(std::size_t rank) const { return {axis, borders[rank], borders[rank + 1] - borders[rank]}; }
};

/// One rank's part in a collective. All ranks have the same exchanges, in the same order. Inputs are
/// numbered among the kInput parameters.
struct Exchange {
  Collective collective;
  TensorType type;  ///< Of the whole value.
  Extent extent;
  Value before;                             ///< The exchange happens before this node of the shard.
  std::optional<std::size_t> source;        ///< The shard's output with this rank's part.
  Value result;                             ///< The shard's input that takes the value, if the rank needs it.
  std::optional<std::size_t> whole_output;  ///< The output of the whole graph that the value is.
  std::size_t whole_indices = 0;            ///< kLookup: the input of the whole graph with the indices.
};

/// What fills one of a shard's inputs.
struct Feed {
  enum class Kind : std::uint8_t {
    kGiven,    ///< The whole graph's input number `index`.
    kIndices,  ///< The indices of exchange `index`, counted from the rank's first row; 0 for another's rows.
    kResult,   ///< The value of exchange `index`.
  };
  Kind kind = Kind::kGiven;
  std::size_t index = 0;
};

/// Part of a weight or a state of the whole graph.
struct Slice {
  Node whole;
  Window window;
};

struct Shard {
  Graph graph;
  std::vector<Feed> feeds;
  std::vector<Exchange> exchanges;
  /// By name. No two ranks have a state of the same name, and weights of one name are the same bytes.
  std::map<std::string, Slice> slices;
};

/// One rank's shard. There is a share for each rank, and at least one is above 0. Graphs that differ only in
/// their capacities give shards that differ only in that.
Result<Shard> shard_graph(const Graph& whole, std::span<const double> shares, std::size_t rank);

/// The number of values in one position of an axis.
std::int64_t values_after(const Shape& shape, int axis);

}  // namespace keel::plan
