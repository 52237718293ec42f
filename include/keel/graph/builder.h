#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>

#include "keel/base/status.h"
#include "keel/graph/graph.h"

namespace keel {

/// Builds a Graph, checking each op as it is added.
///
/// The first failure sticks: later calls return "no value", and `build` reports it. So a model is
/// written as straight-line code with one check at the end.
///
/// Operands are F32 unless stated, and may be any view. Results are contiguous F32 unless stated,
/// and take the extent of the first operand. Only that operand, and those said to match it, may have
/// an extent. An index that is out of range at run time fails the run.
class GraphBuilder {
 public:
  GraphBuilder() noexcept;
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  Extent extent(std::int64_t capacity) noexcept;

  /// Changes between runs. With an extent, `type.shape[0]` must be its capacity.
  Value input(std::string_view name, const TensorType& type, Extent extent = {}) noexcept;
  /// Read-only, and seldom written, so a device may lay it out for the ops that use it.
  Value weight(std::string_view name, const TensorType& type) noexcept;
  /// Kept between runs, and changed only by `scatter_rows`.
  Value state(std::string_view name, const TensorType& type) noexcept;

  /// The same values in the same order. An extent's axis keeps its size. Fails if the strides of a
  /// view do not allow it; `cast` makes a contiguous copy.
  Value reshape(Value x, const Shape& shape) noexcept;
  /// Positions [begin, begin + size) of one axis, which must not have an extent.
  Value slice(Value x, int axis, std::int64_t begin, std::int64_t size) noexcept;
  /// Axis i of the result is axis `order[i]` of x. An extent's axis stays first, and a block type's
  /// last axis stays last.
  Value permute(Value x, std::span<const int> order) noexcept;
  Value permute(Value x, std::initializer_list<int> order) noexcept {
    return permute(x, std::span(order.begin(), order.size()));
  }

  /// A contiguous copy of any type but I32 as F32, F16 or BF16, or of I32 as I32.
  Value cast(Value x, DType dtype) noexcept;

  /// `b` is broadcast to the shape of `a` as in NumPy. If it spans an extent, it must match.
  Value add(Value a, Value b) noexcept;
  Value mul(Value a, Value b) noexcept;
  Value div(Value a, Value b) noexcept;
  /// Where one of the two is NaN, the other.
  Value maximum(Value a, Value b) noexcept;
  Value scale(Value x, float factor) noexcept;
  Value activate(Value x, Activation activation) noexcept;
  /// activation(gate) * up, for operands of one shape and extent.
  Value gated(Value gate, Value up, Activation activation) noexcept;
  /// g / (1 + e^(-scale * g)) * (u + 1), where g is `gate` up to `limit`, and u is `up` within `limit` of 0.
  Value clamped_gated(Value gate, Value up, float scale, float limit) noexcept;
  /// limit * tanh(x / limit)
  Value soft_cap(Value x, float limit) noexcept;

  /// weight * x / sqrt(mean(x^2) + epsilon) over each row.
  Value rms_norm(Value x, Value weight, float epsilon) noexcept;
  /// weight * (x - mean) / sqrt(variance + epsilon) + bias over each row.
  Value layer_norm(Value x, Value weight, Value bias, float epsilon) noexcept;
  /// e^x over its sum in each row. A row of nothing but minus infinity gives zeros.
  Value softmax(Value x) noexcept;
  /// I32 [..., k]: the positions of each row's k largest values, from the largest down. Of equal values the
  /// earlier comes first, and NaN counts as minus infinity.
  Value top_k(Value x, std::int64_t k) noexcept;

  /// x [..., K] and weight [N, K] of any type but I32 give [..., N]: every row of x times every row of
  /// weight. A device may round x to about the precision of the weight: to 8 bits for block types. It may
  /// also move an F16 or BF16 weight by 2^-15 of the largest in its run of 32. A device with the property
  /// `matmul_bits` rounds x, the weight and the result to that many significant bits.
  Value matmul(Value x, Value weight) noexcept;
  /// x [T, U or 1, K], weights [E, N, K] and experts I32 [T, U], matching x, give [T, U, N]: row u of token t
  /// times the matrix experts[t][u]. Types and rounding are as for `matmul`.
  Value expert_matmul(Value x, Value weights, Value experts) noexcept;
  /// x [T, U, N] and routing_weights [T, U], matching x, give [T, N]: the sum of each token's rows times
  /// their weights.
  Value weighted_sum(Value x, Value routing_weights) noexcept;

  /// table [R, ...] of any type but I32 and indices I32 [n] give [n, ...], with the extent of the
  /// indices. The table may have an extent of its own.
  Value gather_rows(Value table, Value indices) noexcept;
  /// tables [T, R, K] of any type but I32 and indices I32 [T, n], matching them, give [T, n, K]: each token
  /// takes rows of its own table. Fixed tables [1, R, K] serve every token, and the indices give the extent.
  Value gather_within(Value tables, Value indices) noexcept;
  /// Sets state[indices[i]] to rows[i]; where an index repeats, the last wins. The state is a whole
  /// F32, F16, BF16 or Q8_0 [R, ...] of rank 2 or more, the indices I32 [n], and the rows [n, ...] with
  /// the indices' extent. Returns the state's new version; older ones, and their views, can no longer be
  /// used. A Q8_0 block's scale is its largest magnitude over 127, and each code is the nearest.
  Value scatter_rows(Value state, Value indices, Value rows) noexcept;

  /// Rotates pair n of each head of x [T, H, D] by the angle positions[t] * frequencies[n] and
  /// multiplies it by `scale`. Positions are I32 [T], matching x; frequencies are [R/2] with R <= D.
  /// Values from R on pass through.
  Value rope(Value x, Value positions, Value frequencies, RopePairing pairing, float scale = 1) noexcept;

  /// softmax(scale * q.k) v, where query t sees rows [ranges[t][0], ranges[t][1]) of k and v, and no
  /// other row affects it. q [T, H, D], k [S, G, D], v [S, G, E] and ranges I32 [T, 2], matching q,
  /// give [T, H, E]. Head h uses group h / (H / G). k and v are each F32, F16, BF16 or Q8_0. An empty
  /// range gives zeros.
  Value attention(Value q, Value k, Value v, Value ranges, float scale) noexcept;
  /// The same op with a fifth operand, sinks [H]: each head has one more score, whose value is zero.
  Value attention(Value q, Value k, Value v, Value ranges, Value sinks, float scale) noexcept;

  /// Names a computation for printing and for error messages. Returns it.
  Value name(Value value, std::string_view name) noexcept;
  /// The type of a value; an invalid type for "no value".
  TensorType type(Value value) const noexcept;

  /// The graph, or the first failure. An output that is a parameter, a view, a state or a repeat is
  /// copied with `cast`. The builder is spent afterwards.
  Result<Graph> build(std::span<const Value> outputs) noexcept;
  Result<Graph> build(std::initializer_list<Value> outputs) noexcept {
    return build(std::span(outputs.begin(), outputs.size()));
  }

 private:
  struct Draft;
  Value append(Op op, std::initializer_list<Value> inputs, const Attributes& attributes = {},
               const TensorType& requested = {}) noexcept;
  Value declare(Op op, std::string_view name, const TensorType& type, Extent extent) noexcept;

  std::unique_ptr<Draft> draft_;
  Status status_;
};

}  // namespace keel
