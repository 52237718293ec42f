#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "graph/attribute.h"
#include "keel/base/status.h"
#include "keel/graph/graph.h"

// The table of ops. The builder, the printer, the wire codec, the planner and tensor parallelism read it, and
// need no change for a new op. docs/adding-an-op.md has the steps.

namespace keel {

/// Ops of the class `Sharding::kHeads` have their heads on this axis of every result.
inline constexpr int kHeadAxis = 1;

struct OperandDef {
  enum class Kind : std::uint8_t {
    kValue,
    kOptional,  ///< A value that may be left out. Optional operands come last.
    kIndices,   ///< Integers that a backend must check in each run.
    kState,     ///< A whole state, which the op updates in place. Its new version is one of the results.
  };
  static constexpr int kNoHeads = -1;

  std::string_view name;
  Kind kind = Kind::kValue;
  /// For `Sharding::kHeads`: the axis that counts the heads, or groups of heads that share this operand.
  /// All grouped operands of an op have the same number of groups.
  int head_axis = kNoHeads;
};

/// How tensor parallelism divides an op among ranks. plan/shard_rules.cpp has the rule of each class.
enum class Sharding : std::uint8_t {
  kGather,       ///< The op is not divided, and its operands are gathered first. This is correct for any op.
  kElementwise,  ///< Divided along any axis. The later operands are broadcast to the first.
  kRows,         ///< Divided along any axis but the last. The later operands are needed whole.
  kHeads,        ///< Divided by heads. Operands without a head axis are needed whole.
  kMatMul,       ///< Divided by the rows of the weight, operand 1, or else by its columns and then summed.
  kExpertSum,    ///< Linear in its first operand, so ranks apply it to their partial sums.
  kLookup,       ///< Each rank holds some rows of the table.
  kScatter,      ///< Each rank updates the part of the state that it reads.
  kView,
};

/// What a shape rule is given.
struct OpArguments {
  std::span<const Node> nodes;  ///< The graph so far.
  std::span<const Value> operands;
  Attributes attributes;
  /// Holds those parts of the first result's type that the caller chooses, such as the dtype of a cast.
  TensorType requested;

  std::size_t size() const { return operands.size(); }
  const Node& operator[](std::size_t operand) const {
    return nodes[static_cast<std::size_t>(operands[operand].id)];
  }
};

/// Checks the arguments, and corrects the type and the extent of the results. On entry, a new value is F32
/// with the shape and the extent of the first operand, and a view or a version of a state is like its
/// operand.
using ShapeRule = Status (*)(const OpArguments& in, std::span<Node> out);

/// A list that an entry of the table holds by value, because GCC 12 cannot keep nested initializer lists in a
/// constant. A list that is too long does not compile, and nothing else depends on the capacity.
template <class T, std::size_t Capacity>
class InlineList {
 public:
  constexpr InlineList() = default;
  constexpr InlineList(std::initializer_list<T> items) {
    for (const T& item : items) items_.at(size_++) = item;
  }

  constexpr std::size_t size() const { return size_; }
  constexpr const T& operator[](std::size_t index) const { return items_[index]; }
  constexpr const T* begin() const { return items_.data(); }
  constexpr const T* end() const { return items_.data() + size_; }

 private:
  std::array<T, Capacity> items_{};
  std::size_t size_ = 0;
};

struct OpDef {
  Op op;
  std::string_view name;
  InlineList<OperandDef, 16> operands;
  InlineList<AttributeDef, 4> attributes;  ///< In the order in which they are printed.
  ShapeRule shape_rule = nullptr;          ///< Parameters and kResult have none.
  Sharding sharding = Sharding::kGather;
  /// The op's results are this many new values, and then a version of each operand of the kind kState.
  int new_values = 1;

  constexpr std::size_t count(OperandDef::Kind kind) const {
    std::size_t found = 0;
    for (const OperandDef& each : operands) found += each.kind == kind ? 1 : 0;
    return found;
  }
};

/// Every op, indexed by its number.
std::span<const OpDef> all_ops() noexcept;

/// The op must exist, as that of any node in a graph does.
inline const OpDef& op_def(Op op) { return all_ops()[static_cast<std::size_t>(op)]; }

/// Whether the op multiplies by a matrix or a stack of matrices, which is its operand 1.
inline bool is_matmul(Op op) { return op_def(op).sharding == Sharding::kMatMul; }

}  // namespace keel
