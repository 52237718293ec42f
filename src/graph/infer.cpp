#include "graph/infer.h"

#include <cmath>

#include "base/errors.h"

namespace keel {
namespace {

using Inputs = std::array<const Node*, 5>;

Status require(bool holds, std::string_view rule) {
  return holds ? Status() : Status(StatusCode::kInvalidArgument, rule);
}

bool is_f32(const Node& x) { return x.type.dtype == DType::kF32; }
bool is_numeric(const Node& x) { return x.type.dtype != DType::kI32; }
int rank(const Node& x) { return x.type.shape.rank(); }
/// Whether a row is whole in every run.
bool has_fixed_rows(const Node& x) { return !x.extent || rank(x) > 1; }

bool is_fixed_vector(const Node& x, std::int64_t size) {
  return x.type == TensorType{DType::kF32, {size}} && !x.extent;
}

/// Whether `indices` is I32 of this shape, with one entry for each live row of `x`.
bool indexes(const Node& indices, const Shape& shape, const Node& x) {
  return indices.type == TensorType{DType::kI32, shape} && indices.extent == x.extent;
}

Status cast(const Node& x, DType dtype, Node& node) {
  node.type.dtype = dtype;
  return require(is_numeric(x) ? is_float(dtype) : dtype == DType::kI32,
                 "I32 stays I32, and other types become F32, F16 or BF16");
}

Status broadcast(const Node& a, const Node& b) {
  KEEL_TRY(require(is_f32(a) && is_f32(b), "the operands must be F32"));
  const int skipped = rank(a) - rank(b);
  bool fits = skipped >= 0;
  for (int axis = 0; fits && axis < rank(b); ++axis) {
    fits = b.type.shape[axis] == 1 || b.type.shape[axis] == a.type.shape[axis + skipped];
  }
  KEEL_TRY(require(fits, "the second operand cannot be broadcast to the first"));
  const bool spans_first_axis = skipped == 0 && b.type.shape[0] > 1;
  return require(b.extent || spans_first_axis ? skipped == 0 && b.extent == a.extent : true,
                 "the operands' extents differ");
}

Status norm(const Inputs& in, const Node& node) {
  KEEL_TRY(require(is_f32(*in[0]) && has_fixed_rows(*in[0]), "x must be F32, with rows of a fixed size"));
  KEEL_TRY(require(node.attributes.epsilon >= 0, "epsilon must not be negative"));
  const std::int64_t size = in[0]->type.shape.row_size();
  return require(is_fixed_vector(*in[1], size) && (in[2] == nullptr || is_fixed_vector(*in[2], size)),
                 "the weight and the bias must be F32 vectors as long as a row of x");
}

Status matmul(const Node& x, const Node& weight, Node& node) {
  KEEL_TRY(require(is_f32(x) && has_fixed_rows(x), "x must be F32, with rows of a fixed size"));
  KEEL_TRY(require(is_numeric(weight) && rank(weight) == 2 && !weight.extent,
                   "the weight must be a fixed matrix, and not I32"));
  node.type.shape[rank(x) - 1] = weight.type.shape[0];
  return require(weight.type.shape[1] == x.type.shape.row_size(),
                 "the rows of x and of the weight differ in size");
}

Status gather_rows(const Node& table, const Node& indices, Node& node) {
  node.type.shape[0] = indices.type.shape[0];
  node.extent = indices.extent;
  KEEL_TRY(
      require(is_numeric(table) && rank(table) >= 2, "the table must have 2 or more axes, and not be I32"));
  return require(indices.type.dtype == DType::kI32 && rank(indices) == 1,
                 "the indices must be an I32 vector");
}

Status top_k(const Node& x, std::int64_t k, Node& node) {
  KEEL_TRY(require(is_f32(x) && has_fixed_rows(x), "x must be F32, with rows of a fixed size"));
  node.type.dtype = DType::kI32;
  node.type.shape[rank(x) - 1] = k;
  return require(k > 0 && k <= x.type.shape.row_size() && x.type.shape.row_size() <= INT32_MAX,
                 "k must be from 1 to the size of a row");
}

/// For a result [T, n, ...] that follows indices [T, n].
Status take_shape_of(const Node& indices, const Node& tokens, Node& node) {
  KEEL_TRY(
      require(rank(indices) == 2 && indexes(indices, {tokens.type.shape[0], indices.type.shape[1]}, tokens),
              "there must be one row of I32 indices for each token"));
  node.type.shape[1] = indices.type.shape[1];
  return {};
}

Status gather_within(const Node& tables, const Node& indices, Node& node) {
  KEEL_TRY(require(is_numeric(tables) && rank(tables) == 3, "the tables must have 3 axes, and not be I32"));
  if (tables.extent || tables.type.shape[0] > 1) return take_shape_of(indices, tables, node);
  node.type.shape[0] = indices.type.shape[0];
  node.extent = indices.extent;
  return take_shape_of(indices, indices, node);
}

Status weighted_sum(const Node& x, const Node& routing_weights, Node& node) {
  KEEL_TRY(require(is_f32(x) && rank(x) == 3, "x must be F32 [tokens, rows, size]"));
  const Shape& shape = x.type.shape;
  node.type.shape = {shape[0], shape[2]};
  return require(routing_weights.type == TensorType{DType::kF32, {shape[0], shape[1]}} &&
                     routing_weights.extent == x.extent,
                 "there must be one F32 share for each row of x");
}

Status gated(const Node& gate, const Node& up) {
  return require(is_f32(gate) && up.type == gate.type && up.extent == gate.extent,
                 "the operands must be F32, of one shape and extent");
}

Status check_limit(float limit) {
  return require(std::isnormal(limit) && limit > 0, "the limit must be a finite number above 0");
}

Status expert_matmul(const Node& x, const Node& weights, const Node& experts, Node& node) {
  KEEL_TRY(require(is_f32(x) && rank(x) == 3, "x must be F32 [tokens, experts used or 1, size]"));
  KEEL_TRY(require(is_numeric(weights) && rank(weights) == 3 && !weights.extent,
                   "the weights must be fixed [experts, rows, size], and not I32"));
  KEEL_TRY(take_shape_of(experts, x, node));
  node.type.shape[2] = weights.type.shape[1];
  KEEL_TRY(require(x.type.shape[1] == 1 || x.type.shape[1] == node.type.shape[1],
                   "a token needs one row of x, or one for each expert that it uses"));
  return require(weights.type.shape[2] == x.type.shape[2], "the rows of x and of the weights differ in size");
}

bool is_cache_type(const Node& node) { return is_float(node.type.dtype) || node.type.dtype == DType::kQ8_0; }

Status scatter_rows(const Node& state, const Node& indices, const Node& rows, Node& node) {
  node.type = state.type;
  node.layout = state.layout;
  KEEL_TRY(
      require(state.op == Op::kState || state.op == Op::kScatterRows, "only a whole state can be updated"));
  KEEL_TRY(require(is_cache_type(state) && rank(state) >= 2,
                   "the state must be F32, F16, BF16 or Q8_0, with 2 or more axes"));
  KEEL_TRY(require(rows.layout.root != state.layout.root, "the rows must not be a view of the state"));
  Shape shape = state.type.shape;
  shape[0] = rows.type.shape[0];
  KEEL_TRY(
      require(rows.type == TensorType{DType::kF32, shape}, "the rows must be F32, shaped like the state's"));
  return require(indexes(indices, {shape[0]}, rows), "there must be one I32 index for each row");
}

Status rope(const Node& x, const Node& positions, const Node& frequencies) {
  KEEL_TRY(require(is_f32(x) && rank(x) == 3, "x must be F32 [tokens, heads, size]"));
  KEEL_TRY(
      require(indexes(positions, {x.type.shape[0]}, x), "there must be one I32 position for each token"));
  const std::int64_t pairs = frequencies.type.shape[0];
  return require(is_fixed_vector(frequencies, pairs) && 2 * pairs <= x.type.shape[2],
                 "the frequencies must be an F32 vector, at most half as long as a head");
}

Status attention(const Inputs& in, Node& node) {
  KEEL_TRY(require(is_f32(*in[0]) && rank(*in[0]) == 3, "q must be F32 [tokens, heads, size]"));
  for (const Node* cache : {in[1], in[2]}) {
    KEEL_TRY(require(is_cache_type(*cache) && rank(*cache) == 3 && !cache->extent,
                     "k and v must be fixed F32, F16, BF16 or Q8_0 [slots, groups, size]"));
  }
  const Shape& q = in[0]->type.shape;
  const Shape& k = in[1]->type.shape;
  const Shape& v = in[2]->type.shape;
  node.type.shape[2] = v[2];
  KEEL_TRY(require(k[0] == v[0] && k[1] == v[1], "k and v differ in slots or groups"));
  KEEL_TRY(require(q[2] == k[2], "the heads of q and k differ in size"));
  KEEL_TRY(require(q[1] % k[1] == 0, "the heads of q must be a multiple of the groups of k"));
  KEEL_TRY(
      require(in[4] == nullptr || is_fixed_vector(*in[4], q[1]), "there must be one F32 sink for each head"));
  return require(indexes(*in[3], {q[0], 2}, *in[0]),
                 "there must be one I32 range [begin, end) for each token");
}

Status infer_computation(const Inputs& in, Node& node) {
  const Attributes& attributes = node.attributes;
  KEEL_TRY(require(std::isfinite(attributes.scale) && std::isfinite(attributes.epsilon),
                   "a constant is not finite"));
  KEEL_TRY(require(attributes.activation <= Activation::kGelu && attributes.pairing <= RopePairing::kHalves,
                   "an option has an unknown value"));
  const TensorType requested = node.type;
  node.type = {DType::kF32, in[0]->type.shape};
  node.extent = in[0]->extent;
  switch (node.op) {
    case Op::kCast: return cast(*in[0], requested.dtype, node);
    case Op::kAdd:
    case Op::kDiv:
    case Op::kMaximum:
    case Op::kMul: return broadcast(*in[0], *in[1]);
    case Op::kScale:
    case Op::kActivate: return require(is_f32(*in[0]), "x must be F32");
    case Op::kSoftCap:
      KEEL_TRY(check_limit(attributes.limit));
      return require(is_f32(*in[0]), "x must be F32");
    case Op::kClampedGated: KEEL_TRY(check_limit(attributes.limit)); [[fallthrough]];
    case Op::kGated: return gated(*in[0], *in[1]);
    case Op::kRmsNorm:
    case Op::kLayerNorm: return norm(in, node);
    case Op::kMatMul: return matmul(*in[0], *in[1], node);
    case Op::kGatherRows: return gather_rows(*in[0], *in[1], node);
    case Op::kScatterRows: return scatter_rows(*in[0], *in[1], *in[2], node);
    case Op::kRope: return rope(*in[0], *in[1], *in[2]);
    case Op::kAttention: return attention(in, node);
    case Op::kSoftmax:
      return require(is_f32(*in[0]) && has_fixed_rows(*in[0]), "x must be F32, with rows of a fixed size");
    case Op::kTopK: return top_k(*in[0], requested.shape[0], node);
    case Op::kGatherWithin: return gather_within(*in[0], *in[1], node);
    case Op::kExpertMatMul: return expert_matmul(*in[0], *in[1], *in[2], node);
    case Op::kWeightedSum: return weighted_sum(*in[0], *in[1], node);
    default: return {StatusCode::kUnsupported, "unknown op"};
  }
}

}  // namespace

Status infer(std::span<const Node> earlier, Node& node) {
  Inputs in{};
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    in.at(i) = &earlier[static_cast<std::size_t>(node.inputs[i].id)];
  KEEL_TRY(is_view(node.op) ? infer_view(*in[0], node) : infer_computation(in, node));
  return node.type.validate();
}

}  // namespace keel
