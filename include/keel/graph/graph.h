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

/// GraphBuilder defines each op. Values are append-only; a backend declines those it does not know.
enum class Op : std::uint16_t {
  // Parameters: tensors that are bound when a graph is compiled.
  kInput = 0,
  kWeight = 1,
  kState = 2,
  // Views: they move no data, and a backend sees only their `Layout`.
  kReshape = 3,
  kSlice = 4,
  kPermute = 5,
  // Computations.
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
};

std::string_view to_string(Op op) noexcept;
constexpr bool is_parameter(Op op) noexcept {
  return op == Op::kInput || op == Op::kWeight || op == Op::kState;
}
constexpr bool is_view(Op op) noexcept {
  return op == Op::kReshape || op == Op::kSlice || op == Op::kPermute;
}
constexpr bool is_computation(Op op) noexcept { return !is_parameter(op) && !is_view(op); }

enum class Activation : std::uint8_t {
  kSilu = 0,  ///< x / (1 + e^-x)
  kGelu = 1,  ///< x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))
};

/// Which two of the first R values of a head rotate together as pair n.
enum class RopePairing : std::uint8_t {
  kAdjacent = 0,  ///< 2n and 2n + 1
  kHalves = 1,    ///< n and n + R/2
};

/// The result of one node. The default is "no value".
struct Value {
  std::int32_t id = -1;

  explicit operator bool() const noexcept { return id >= 0; }
  bool operator==(const Value&) const = default;
};

/// A size that is given anew for each run, from 0 up to its capacity. A value that has one uses it
/// for axis 0: its shape holds the capacity, and rows beyond the live size are neither read nor
/// written. The default is "a fixed size".
struct Extent {
  std::int32_t id = -1;

  explicit operator bool() const noexcept { return id >= 0; }
  bool operator==(const Extent&) const = default;
};

/// Where a value's elements lie among those of `root`, the node that owns the memory. Counted in
/// values; for block types they fall on block borders, and the last stride is 1.
struct Layout {
  Value root;
  std::int64_t offset = 0;
  Strides strides{};
};

/// The settings of all ops; each reads those that GraphBuilder names for it.
struct Attributes {
  float scale = 1;    ///< scale, rope, attention, clamped_gated
  float epsilon = 0;  ///< rms_norm, layer_norm
  Activation activation = Activation::kSilu;
  RopePairing pairing = RopePairing::kAdjacent;
  std::int32_t axis = 0;                       ///< slice
  std::int64_t begin = 0;                      ///< slice
  std::array<std::int32_t, kMaxRank> order{};  ///< permute
  float limit = 0;                             ///< soft_cap, clamped_gated

  bool operator==(const Attributes&) const = default;
};

struct Node {
  Op op = Op::kInput;
  std::vector<Value> inputs;  ///< In the order of GraphBuilder's arguments.
  Attributes attributes;
  TensorType type;
  Extent extent;
  Layout layout;
  std::string name;  ///< Unique among parameters; optional elsewhere.
};

/// How a graph uses a tensor: as operand number `operand` of `op`.
struct Use {
  Op op = Op::kInput;
  std::int32_t operand = 0;

  bool operator==(const Use&) const = default;
};

/// A shared handle to an immutable, checked computation. Nodes take effect in their order, and each
/// one's inputs come before it.
class Graph {
 public:
  std::span<const Node> nodes() const noexcept { return data_->nodes; }
  /// `value` must belong to this graph.
  const Node& operator[](Value value) const noexcept {
    return data_->nodes[static_cast<std::size_t>(value.id)];
  }

  /// Inputs, weights and state, in the order of their declaration.
  std::span<const Value> parameters() const noexcept { return data_->parameters; }
  /// Each is a computation that owns its memory, and none appears twice.
  std::span<const Value> outputs() const noexcept { return data_->outputs; }
  /// The capacity of each extent, by id.
  std::span<const std::int64_t> capacities() const noexcept { return data_->capacities; }

  /// The distinct direct uses of a parameter, and of the later versions of a state.
  std::span<const Use> uses(Value parameter) const noexcept {
    return data_->uses[static_cast<std::size_t>(parameter.id)];
  }

 private:
  friend class GraphBuilder;
  struct Data {
    std::vector<Node> nodes;
    std::vector<Value> parameters;
    std::vector<Value> outputs;
    std::vector<std::int64_t> capacities;
    std::vector<std::vector<Use>> uses;
  };
  explicit Graph(std::shared_ptr<const Data> data) noexcept : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// One node as a line, such as "%7 = matmul(%5, %6) : F32[e0<=512, 576]".
std::string to_string(const Graph& graph, Value value);
/// Every node, then the outputs.
std::string to_string(const Graph& graph);

}  // namespace keel
