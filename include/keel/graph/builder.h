#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>

#include "keel/base/status.h"
#include "keel/graph/graph.h"

namespace keel {

/// Builds a Graph, and checks each op as it is added.
///
/// After the first failure, every call returns "no value", and `build` reports that failure. So a model is
/// written as straight-line code with one check at the end.
///
/// These rules hold for every op unless its comment says otherwise:
/// - Operands are F32, and may be any view.
/// - The result is contiguous F32, with the shape and the extent of the first operand.
/// - Only the first operand may have an extent. Another operand that *matches* it must have the same extent.
/// - An index that is out of range fails the run.
///
/// A *row* is a run of elements along the last axis.
class GraphBuilder {
 public:
  GraphBuilder() noexcept;
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  ~GraphBuilder();

  /// Declares a size that each run chooses anew, from 0 up to `capacity`.
  Extent extent(std::int64_t capacity) noexcept;

  /// Declares a tensor that changes between runs. With an extent, `type.shape[0]` must be its capacity.
  Value input(std::string_view name, const TensorType& type, Extent extent = {}) noexcept {
    return declare(Op::kInput, name, type, extent);
  }
  /// Declares a tensor that the graph only reads and the caller seldom writes. A device may store it in a
  /// layout that suits the ops that use it.
  Value weight(std::string_view name, const TensorType& type) noexcept {
    return declare(Op::kWeight, name, type, {});
  }
  /// Declares a tensor that is kept between runs, such as a KV cache. An op that updates a state takes all of
  /// it, not a view, and returns its new *version*. Older versions and their views can then no longer be
  /// used.
  Value state(std::string_view name, const TensorType& type) noexcept {
    return declare(Op::kState, name, type, {});
  }

  /// Views the same elements, in the same order, under another shape. An axis with an extent must keep its
  /// size. Fails if x is a view whose strides do not allow the shape; `cast` makes a contiguous copy first.
  Value reshape(Value x, const Shape& shape) noexcept {
    return append(Op::kReshape, {x}, {}, {.shape = shape});
  }
  /// Views positions [begin, begin + size) of one axis, which must not have an extent.
  Value slice(Value x, int axis, std::int64_t begin, std::int64_t size) noexcept;
  /// Reorders the axes: axis i of the view is axis `order[i]` of x. An axis with an extent must stay first,
  /// and a block type's last axis must stay last.
  Value permute(Value x, std::span<const int> order) noexcept;
  Value permute(Value x, std::initializer_list<int> order) noexcept {
    return permute(x, std::span(order.begin(), order.size()));
  }

  /// Makes a contiguous copy. I32 stays I32, and every other type becomes F32, F16 or BF16.
  Value cast(Value x, DType dtype) noexcept { return append(Op::kCast, {x}, {}, {.dtype = dtype}); }
  /// Joins each row of a [T, H, D] and the same row of b [T, H, E], which matches it. Returns [T, H, D + E].
  Value concat(Value a, Value b) noexcept { return append(Op::kConcat, {a, b}); }

  /// These four work element by element, and broadcast `b` to the shape of `a` as NumPy does. If `b` is not
  /// broadcast along axis 0, it must match `a`.
  Value add(Value a, Value b) noexcept { return append(Op::kAdd, {a, b}); }
  Value mul(Value a, Value b) noexcept { return append(Op::kMul, {a, b}); }
  Value div(Value a, Value b) noexcept { return append(Op::kDiv, {a, b}); }
  /// Where one of the two elements is NaN, the result is the other.
  Value maximum(Value a, Value b) noexcept { return append(Op::kMaximum, {a, b}); }

  /// Applies a function to each element.
  Value unary(Value x, Unary function) noexcept { return append(Op::kUnary, {x}, {.function = function}); }
  /// factor * x
  Value scale(Value x, float factor) noexcept { return append(Op::kScale, {x}, {.scale = factor}); }
  /// limit * tanh(x / limit)
  Value soft_cap(Value x, float limit) noexcept { return append(Op::kSoftCap, {x}, {.limit = limit}); }
  /// activation(x)
  Value activate(Value x, Activation activation) noexcept {
    return append(Op::kActivate, {x}, {.activation = activation});
  }
  /// activation(gate) * up, for operands of the same shape and extent.
  Value gated(Value gate, Value up, Activation activation) noexcept {
    return append(Op::kGated, {gate, up}, {.activation = activation});
  }
  /// g / (1 + e^(-scale * g)) * (u + 1), where g = min(gate, limit) and u = clamp(up, -limit, limit).
  Value clamped_gated(Value gate, Value up, float scale, float limit) noexcept {
    return append(Op::kClampedGated, {gate, up}, {.scale = scale, .limit = limit});
  }

  /// weight * x / sqrt(mean(x^2) + epsilon), over each row.
  Value rms_norm(Value x, Value weight, float epsilon) noexcept {
    return append(Op::kRmsNorm, {x, weight}, {.epsilon = epsilon});
  }
  /// weight * (x - mean) / sqrt(variance + epsilon) + bias, over each row.
  Value layer_norm(Value x, Value weight, Value bias, float epsilon) noexcept {
    return append(Op::kLayerNorm, {x, weight, bias}, {.epsilon = epsilon});
  }
  /// The normalized Walsh-Hadamard transform of each run of `count` elements in a row, where `count` is a
  /// power of two. Element i of a run becomes the sum over j of (-1)^popcount(i & j) * x[j], divided by
  /// sqrt(count).
  Value hadamard(Value x, std::int32_t count) noexcept {
    return append(Op::kHadamard, {x}, {.count = count});
  }
  /// e^x / sum(e^x), over each row. A row in which every element is minus infinity gives zeros.
  Value softmax(Value x) noexcept { return append(Op::kSoftmax, {x}); }
  /// Returns I32 [..., k]: the positions of the k largest elements of each row, the largest first. Of equal
  /// elements the earlier comes first, and NaN counts as minus infinity.
  Value top_k(Value x, std::int64_t k) noexcept { return append(Op::kTopK, {x}, {}, {.shape = {k}}); }
  /// x is [T, G, N]: for each token, G groups of N >= 2 scores. This copies the `kept` groups whose two
  /// largest scores have the largest F32 sum, and sets the others to minus infinity. Ties and NaN are as for
  /// `top_k`.
  Value keep_top_groups(Value x, std::int32_t kept) noexcept {
    return append(Op::kKeepTopGroups, {x}, {.count = kept});
  }

  /// Multiplies x [..., K] by the transpose of weight [N, K], which has any type but I32. Returns [..., N].
  ///
  /// A device may round x to about the precision of the weight, which is 8 bits for block types. It may also
  /// change an element of an F16 or BF16 weight by 2^-15 of the largest magnitude in its run of 32. A device
  /// with the property `matmul_bits` rounds x, the weight and the result to that many significant bits.
  Value matmul(Value x, Value weight) noexcept { return append(Op::kMatMul, {x, weight}); }
  /// The matmul of a mixture of experts, in which each of T tokens uses U of E experts. x is [T, U, K], or
  /// [T, 1, K] if all of a token's experts take the same row. The weights are [E, N, K], and `experts` is
  /// I32 [T, U] and matches x. Returns [T, U, N], where row [t][u] is that row of x times the matrix number
  /// experts[t][u]. Types and rounding are as for `matmul`.
  Value expert_matmul(Value x, Value weights, Value experts) noexcept {
    return append(Op::kExpertMatMul, {x, weights, experts});
  }
  /// Multiplies each head of x [T, H, K] by the transpose of its own matrix in weights [H, N, K]. Returns
  /// [T, H, N]. Types and rounding are as for `matmul`.
  Value head_matmul(Value x, Value weights) noexcept { return append(Op::kHeadMatMul, {x, weights}); }
  /// Adds up each token's rows of x [T, U, N], each multiplied by its routing weight. The routing weights are
  /// [T, U] and match x. Returns [T, N].
  Value weighted_sum(Value x, Value routing_weights) noexcept {
    return append(Op::kWeightedSum, {x, routing_weights});
  }

  /// Looks up table[indices[i]] for each i. The table is [R, ...] of any type but I32, and may have an extent
  /// of its own. The indices are I32 [n]. Returns [n, ...] with the extent of the indices.
  Value gather_rows(Value table, Value indices) noexcept { return append(Op::kGatherRows, {table, indices}); }
  /// Looks up tables[t][indices[t][i]], so each token t has a table of its own. The tables are [T, R, K] of
  /// any type but I32, and the indices are I32 [T, n] and match them. Returns [T, n, K]. If the tables are
  /// [1, R, K] without an extent, all tokens share that table, and the result has the extent of the indices.
  Value gather_within(Value tables, Value indices) noexcept {
    return append(Op::kGatherWithin, {tables, indices});
  }
  /// Sets state[indices[i]] to rows[i], and returns the state's new version. Where an index repeats, the last
  /// one wins. The state is F32, F16, BF16 or Q8_0 [R, ...] with at least 2 axes. The indices are I32 [n],
  /// and the rows are [n, ...] with the extent of the indices. In Q8_0, a block's scale is its largest
  /// magnitude divided by 127, and each element is rounded to the nearest code.
  Value scatter_rows(Value state, Value indices, Value rows) noexcept {
    return append(Op::kScatterRows, {state, indices, rows});
  }

  /// The rotary position embedding. It rotates pair n of each head of x [T, H, D] by the angle
  /// positions[t] * frequencies[n], and multiplies the pair by `scale`. The positions are I32 [T] and match
  /// x. The frequencies are [R/2] with R <= D, and a head's elements from R on are copied unchanged.
  Value rope(Value x, Value positions, Value frequencies, RopePairing pairing, float scale = 1) noexcept {
    return append(Op::kRope, {x, positions, frequencies}, {.scale = scale, .pairing = pairing});
  }

  /// Grouped-query attention (GQA): softmax(scale * q.k) v. q is [T, H, D], k is [S, G, D] and v is [S, G,
  /// E]; k and v are each F32, F16, BF16 or Q8_0. Returns [T, H, E]. Head h uses the KV head h / (H / G).
  ///
  /// The ranges are I32 [T, 2] and match q. Token t attends to slots [ranges[t][0], ranges[t][1]) of k and v,
  /// and no other slot affects its result. An empty range gives zeros.
  Value attention(Value q, Value k, Value v, Value ranges, float scale) noexcept {
    return append(Op::kAttention, {q, k, v, ranges}, {.scale = scale});
  }
  /// Attention with sinks [H]. Head h has one more score, sinks[h], which takes part in the softmax but adds
  /// nothing to the result.
  Value attention(Value q, Value k, Value v, Value ranges, Value sinks, float scale) noexcept {
    return append(Op::kAttention, {q, k, v, ranges, sinks}, {.scale = scale});
  }

  /// Attention over a cache of pages. The slots of k and v are whole pages of kPageSlots. The page table is
  /// I32 [P], and may have an extent of its own. The ranges count *virtual* slots, up to P * kPageSlots, and
  /// virtual slot s is slot s % kPageSlots of the page page_table[s / kPageSlots]. So one table can list the
  /// pages of several sequences, one after another, and those may have pages in common.
  ///
  /// Every entry of the table must be a page. One that is not fails the run, at least if a range reaches it.
  /// The sinks may be "no value". All else is as for `attention`.
  Value paged_attention(Value q, Value k, Value v, Value ranges, Value page_table, Value sinks,
                        float scale) noexcept {
    return sinks ? append(Op::kPagedAttention, {q, k, v, ranges, page_table, sinks}, {.scale = scale})
                 : append(Op::kPagedAttention, {q, k, v, ranges, page_table}, {.scale = scale});
  }

  /// Attention in which a token need not see every slot of its range. The mask is F16 [T, M] with consecutive
  /// elements in each row, and matches q. mask[t][i] is added to the scores of slot ranges[t][0] + i. Minus
  /// infinity hides that slot, and so does the end of the row. A hidden slot within the range must hold
  /// finite keys and values. The sinks may be "no value". All else is as for `attention`.
  Value masked_attention(Value q, Value k, Value v, Value ranges, Value mask, Value sinks,
                         float scale) noexcept {
    return sinks ? append(Op::kMaskedAttention, {q, k, v, ranges, mask, sinks}, {.scale = scale})
                 : append(Op::kMaskedAttention, {q, k, v, ranges, mask}, {.scale = scale});
  }

  /// The indexer of sparse attention: chooses the slots of a paged cache that each token will attend to.
  ///
  /// A *block* is a run of `block` slots, which must divide kPageSlots. The keys are F32 or F16 [R, D], with
  /// one row for each block of the cache. The ranges and the page table are as for `paged_attention`, but a
  /// range must begin a block, and span at most R blocks. With q [T, H, D], token t gives each whole block in
  /// its range the score: the sum over h of max(q[t][h] . key, 0). A product that is NaN counts as 0.
  ///
  /// Returns I32 [T, (blocks + 1) * block - 1]. A row lists, in the order of the range, the slots of the
  /// cache that are in the token's `blocks` best blocks, or behind its last whole block. The rest of the row
  /// is -1. Of blocks with equal scores, the earlier is the better.
  Value select_slots(Value q, Value keys, Value ranges, Value page_table, std::int32_t block,
                     std::int32_t blocks) noexcept {
    return append(Op::kSelectSlots, {q, keys, ranges, page_table}, {.count = block},
                  {.shape = {(std::int64_t{blocks} + 1) * block - 1}});
  }
  /// Like `attention`, but token t attends to the slots in row t of `slots`, which is I32 [T, n] and matches
  /// q. An entry of -1 stands for no slot.
  Value sparse_attention(Value q, Value k, Value v, Value slots, float scale) noexcept {
    return append(Op::kSparseAttention, {q, k, v, slots}, {.scale = scale});
  }

  /// A causal convolution along the tokens, with a filter of K >= 2 taps for each channel. x is [T, H, D],
  /// the filters are [K, H, D], and the slots are I32 [T, 2] and match x. The state is F32 [S, H, K - 1, D],
  /// and each of its slots holds the last K - 1 inputs, the oldest first. Returns the output [T, H, D] and
  /// the state's new version.
  ///
  /// The tokens take effect in order. For each channel, token t computes
  ///
  ///     inputs = state[slots[t][0]], and then x[t]
  ///     output = the sum of filters[j] * inputs[j]
  ///     state[slots[t][1]] = inputs without the first
  ///
  /// The two slots may be the same. If they differ, the first keeps its contents.
  std::array<Value, 2> causal_conv(Value x, Value filters, Value state, Value slots) noexcept {
    return results<2>(append(Op::kCausalConv, {x, filters, state, slots}));
  }

  /// The recurrence of a gated delta net. q and k are [T, G, D], v is [T, H, E], log_decay and beta are [T,
  /// H], and the slots are I32 [T, 2]; all match q. The state is F32 [S, H, D, E]. `order` says which key
  /// head each head uses. Returns the output [T, H, E] and the state's new version.
  ///
  /// The tokens take effect in order. For each head, token t computes
  ///
  ///     M = e^log_decay * state[slots[t][0]]
  ///     state[slots[t][1]] = M + outer(k, beta * (v - k M))
  ///     output = scale * q state[slots[t][1]]
  ///
  /// The two slots may be the same. If they differ, the first keeps its contents.
  std::array<Value, 2> gated_delta_rule(Value q, Value k, Value v, Value log_decay, Value beta, Value state,
                                        Value slots, float scale,
                                        HeadOrder order = HeadOrder::kGrouped) noexcept {
    return results<2>(append(Op::kGatedDeltaRule, {q, k, v, log_decay, beta, state, slots},
                             {.scale = scale, .head_order = order}));
  }

  /// The recurrence of Mamba2. x is [T, H, E], b and c are [T, G, D], log_decay and step are [T, H], and the
  /// slots are I32 [T, 2]; all match x. The state is F32 [S, H, D, E]. Head h uses the group h / (H / G) of b
  /// and c. Returns the output [T, H, E] and the state's new version.
  ///
  /// The tokens take effect in order. For each head, token t computes
  ///
  ///     state[slots[t][1]] = e^log_decay * state[slots[t][0]] + outer(b, step * x)
  ///     output = c state[slots[t][1]]
  ///
  /// The two slots may be the same. If they differ, the first keeps its contents.
  std::array<Value, 2> selective_scan(Value x, Value b, Value c, Value log_decay, Value step, Value state,
                                      Value slots) noexcept {
    return results<2>(append(Op::kSelectiveScan, {x, b, c, log_decay, step, state, slots}));
  }

  /// Adds a node like one of another graph, with the same op, attributes and name, but on these operands. It
  /// passes the same checks as any other. An op adds all of its results at once, so for a kResult node this
  /// adds nothing, and returns that result of the op in `operands`.
  Value replay(const Node& node, std::span<const Value> operands) noexcept;

  /// Names a computation for printing and for error messages, and returns it.
  Value name(Value value, std::string_view name) noexcept;
  /// The type of a value. For "no value", the type is invalid.
  TensorType type(Value value) const noexcept;

  /// Returns the graph, or the first failure. An output that is a parameter, a view or a state, or that is
  /// listed twice, is copied with `cast`. The builder cannot be used afterwards.
  Result<Graph> build(std::span<const Value> outputs) noexcept;
  Result<Graph> build(std::initializer_list<Value> outputs) noexcept {
    return build(std::span(outputs.begin(), outputs.size()));
  }

 private:
  struct Draft;
  /// Adds an op, and returns its first result. `requested` holds those parts of the result's type that the
  /// caller chooses, such as the dtype of a cast.
  Value append(Op op, std::initializer_list<Value> operands, const Attributes& attributes = {},
               const TensorType& requested = {}) noexcept;
  Value declare(Op op, std::string_view name, const TensorType& type, Extent extent) noexcept;

  template <std::size_t Count>
  static std::array<Value, Count> results(Value first) noexcept {
    std::array<Value, Count> all;
    for (std::size_t i = 0; first && i < Count; ++i) all[i] = {first.id + static_cast<std::int32_t>(i)};
    return all;
  }

  std::unique_ptr<Draft> draft_;
  Status status_;
};

}  // namespace keel
