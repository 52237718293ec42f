#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/tensor/tensor_type.h"

namespace keel {

/// What a node does. The GraphBuilder method of the same name defines each op. The numbers never change, and
/// new ops are added at the end, so a backend must decline the ops that it does not know.
enum class Op : std::uint16_t {
  // Parameters are the tensors that the caller binds when a graph is compiled.
  kInput = 0,
  kWeight = 1,
  kState = 2,
  // Views move no data. A backend needs only their `Layout`.
  kReshape = 3,
  kSlice = 4,
  kPermute = 5,
  // All other ops are computations.
  kCast = 6,
  kAdd = 7,
  kMul = 8,
  kScale = 9,
  kActivate = 10,
  kGated = 11,
  kRmsNorm = 12,
  kLayerNorm = 13,
  kMatMul = 14,
  kGatherRows = 15,
  kScatterRows = 16,
  kRope = 17,
  kAttention = 18,
  kDiv = 19,
  kMaximum = 20,
  kSoftmax = 21,
  kTopK = 22,
  kGatherWithin = 23,
  kExpertMatMul = 24,
  kWeightedSum = 25,
  kSoftCap = 26,
  kClampedGated = 27,
  /// The second or a later result of the op that is its input; see `Graph::results`. That op writes the
  /// value, so a backend does nothing for this node, and its answer for the op counts for this node too.
  kResult = 28,
  kUnary = 29,
  kGatedDeltaRule = 30,
  kPagedAttention = 31,
  kCausalConv = 32,
  kConcat = 33,
  kHeadMatMul = 34,
  kKeepTopGroups = 35,
  kSelectiveScan = 36,
  kSelectSlots = 37,
  kSparseAttention = 38,
  kHadamard = 39,
  kMaskedAttention = 40,
};

/// The op's name, such as "rms_norm", or "unknown".
std::string_view to_string(Op op) noexcept;
constexpr bool is_parameter(Op op) noexcept {
  return op == Op::kInput || op == Op::kWeight || op == Op::kState;
}
constexpr bool is_view(Op op) noexcept {
  return op == Op::kReshape || op == Op::kSlice || op == Op::kPermute;
}
constexpr bool is_computation(Op op) noexcept { return !is_parameter(op) && !is_view(op); }

/// The function that `unary` applies to each element. New functions are added at the end, so a backend that
/// runs kUnary must decline the functions that it does not know.
enum class Unary : std::uint8_t {
  kExp = 0,          ///< e^x
  kSigmoid = 1,      ///< 1 / (1 + e^-x)
  kSoftplus = 2,     ///< log(1 + e^x)
  kSquaredRelu = 3,  ///< max(x, 0)^2
  kSignedSqrt = 4,   ///< sign(x) sqrt(|x|)
  kGeluErf = 5,      ///< x/2 (1 + erf(x / sqrt(2)))
};

/// The function of `activate` and `gated`. A backend that runs those ops may rely on there being only two.
enum class Activation : std::uint8_t {
  kSilu = 0,  ///< x / (1 + e^-x)
  kGelu = 1,  ///< x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))
};

/// RoPE rotates the first R elements of a head in pairs. This says which two elements form pair n.
enum class RopePairing : std::uint8_t {
  kAdjacent = 0,  ///< 2n and 2n + 1
  kHalves = 1,    ///< n and n + R/2
};

/// How H heads share G key heads.
enum class HeadOrder : std::uint8_t {
  kGrouped = 0,  ///< Head h uses the key head h / (H / G).
  kTiled = 1,    ///< Head h uses the key head h % G.
};

/// The slots in one page of a KV cache; see `GraphBuilder::paged_attention`.
inline constexpr int kPageSlots = 256;

/// A tensor in a graph, named by the position of its node. The default is "no value".
struct Value {
  std::int32_t id = -1;

  explicit operator bool() const noexcept { return id >= 0; }
  bool operator==(const Value&) const = default;
};

/// A dynamic size, such as the number of tokens in a batch. Each run gives its *live size*, from 0 up to its
/// capacity. Only axis 0 of a value can have an extent. The value's shape then holds the capacity, and a run
/// neither reads nor writes beyond the live size. The default is "no extent", which means a fixed size.
struct Extent {
  std::int32_t id = -1;

  explicit operator bool() const noexcept { return id >= 0; }
  bool operator==(const Extent&) const = default;
};

/// Where a value's elements lie in the memory of `root`, the node that owns that memory. The offset and the
/// strides count elements, not bytes. For a block type they are whole blocks, but the last stride is 1.
struct Layout {
  Value root;
  std::int64_t offset = 0;
  Strides strides{};
};

/// The constants of an op. Each field lists the ops that read it; for other ops it keeps its default.
struct Attributes {
  /// scale, rope, every kind of attention, clamped_gated, gated_delta_rule
  float scale = 1;
  float epsilon = 0;                             ///< rms_norm, layer_norm
  Activation activation = Activation::kSilu;     ///< activate, gated
  RopePairing pairing = RopePairing::kAdjacent;  ///< rope
  std::int32_t axis = 0;                         ///< slice
  std::int64_t begin = 0;                        ///< slice
  std::array<std::int32_t, kMaxRank> order{};    ///< permute
  float limit = 0;                               ///< soft_cap, clamped_gated
  std::int32_t index = 0;                        ///< result: its position among the op's results
  Unary function = Unary::kExp;                  ///< unary
  HeadOrder head_order = HeadOrder::kGrouped;    ///< gated_delta_rule
  std::int32_t count = 0;                        ///< keep_top_groups, select_slots

  bool operator==(const Attributes&) const = default;
};

/// One value of a graph, and the op that produces it.
struct Node {
  Op op = Op::kInput;
  std::vector<Value> inputs;  ///< The operands, in the order of GraphBuilder's arguments.
  Attributes attributes;
  TensorType type;
  Extent extent;
  Layout layout;
  std::string name;  ///< Every parameter has a unique name. For other nodes it is optional.
};

/// One way in which a graph uses a tensor: as operand number `operand` of `op`.
struct Use {
  Op op = Op::kInput;
  std::int32_t operand = 0;

  bool operator==(const Use&) const = default;
};

/// An immutable computation that has passed GraphBuilder's checks. Copies of a Graph share its nodes.
/// Nodes take effect in their order, and a node's inputs come before it.
class Graph {
 public:
  std::span<const Node> nodes() const noexcept { return data_->nodes; }
  /// `value` must belong to this graph.
  const Node& operator[](Value value) const noexcept {
    return data_->nodes[static_cast<std::size_t>(value.id)];
  }

  /// The inputs, weights and states, in the order of their declaration.
  std::span<const Value> parameters() const noexcept { return data_->parameters; }
  /// Each output is a computation that owns its memory, and none appears twice.
  std::span<const Value> outputs() const noexcept { return data_->outputs; }
  /// The capacity of each extent, by id.
  std::span<const std::int64_t> capacities() const noexcept { return data_->capacities; }

  /// The distinct ways in which nodes take this parameter as an operand. For a state, that includes its later
  /// versions. What is done with a view of the parameter is not listed.
  std::span<const Use> uses(Value parameter) const noexcept {
    return data_->uses[static_cast<std::size_t>(parameter.id)];
  }

  /// All results of the op that produces `value`. The first is the op's own node, and most ops have no other.
  /// Each further result is a kResult node, and these follow the op's node directly.
  std::span<const Value> results(Value value) const noexcept {
    const auto first = static_cast<std::size_t>(value.id - (*this)[value].attributes.index);
    std::size_t end = first + 1;
    while (end < data_->nodes.size() && data_->nodes[end].op == Op::kResult) ++end;
    return std::span(data_->values).subspan(first, end - first);
  }

  /// Whether the value is a new version of a state, which its op writes in place into `layout.root`.
  bool updates_state(Value value) const noexcept {
    return is_computation((*this)[value].op) && (*this)[value].layout.root != value;
  }

 private:
  friend class GraphBuilder;
  struct Data {
    std::vector<Node> nodes;
    std::vector<Value> values;  ///< The value of each node, for `results` to point into.
    std::vector<Value> parameters;
    std::vector<Value> outputs;
    std::vector<std::int64_t> capacities;
    std::vector<std::vector<Use>> uses;
  };
  explicit Graph(std::shared_ptr<const Data> data) noexcept : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// Prints one node as a line, such as "%7 = matmul(%5, %6) : F32[e0<=512, 576]".
std::string to_string(const Graph& graph, Value value);
/// Prints every node, and then the outputs.
std::string to_string(const Graph& graph);

}  // namespace keel
