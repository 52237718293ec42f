// The definition of every op: first the attributes, then the shape rules, and then the table.

#include "graph/op_table.h"

#include <cmath>

#include "base/errors.h"
#include "graph/view_rules.h"

namespace keel {
namespace op_table {
namespace {

constexpr std::string_view kUnaryNames[] = {"exp",          "sigmoid",     "softplus",
                                            "squared_relu", "signed_sqrt", "gelu_erf"};
constexpr std::string_view kActivationNames[] = {"silu", "gelu"};
constexpr std::string_view kPairingNames[] = {"adjacent", "halves"};
constexpr std::string_view kHeadOrderNames[] = {"grouped", "tiled"};

constexpr AttributeDef kActivation = attribute<&Attributes::activation>("activation", kActivationNames);
constexpr AttributeDef kAxis = attribute<&Attributes::axis>("axis");
constexpr AttributeDef kBegin = attribute<&Attributes::begin>("begin");
constexpr AttributeDef kCount = attribute<&Attributes::count>("count");
constexpr AttributeDef kEpsilon = attribute<&Attributes::epsilon>("epsilon");
constexpr AttributeDef kFunction = attribute<&Attributes::function>("function", kUnaryNames);
constexpr AttributeDef kHeadOrder = attribute<&Attributes::head_order>("head_order", kHeadOrderNames);
constexpr AttributeDef kIndex = attribute<&Attributes::index>("index");
constexpr AttributeDef kLimit = attribute<&Attributes::limit>("limit");
constexpr AttributeDef kOrder = attribute<&Attributes::order>("order");
constexpr AttributeDef kPairing = attribute<&Attributes::pairing>("pairing", kPairingNames);
constexpr AttributeDef kScale = attribute<&Attributes::scale>("scale");

Status require(bool holds, std::string_view rule) { return holds ? Status() : Status(kInvalid, rule); }

bool is_f32(const Node& x) { return x.type.dtype == DType::kF32; }
bool is_numeric(const Node& x) { return x.type.dtype != DType::kI32; }
bool is_cache_type(const Node& x) { return is_float(x.type.dtype) || x.type.dtype == DType::kQ8_0; }
int rank(const Node& x) { return x.type.shape.rank(); }

bool is_fixed_vector(const Node& x, std::int64_t size) {
  return x.type == TensorType{DType::kF32, {size}} && !x.extent;
}

/// Whether `operand` has this type, and the extent of `x`.
bool matches(const Node& operand, const TensorType& type, const Node& x) {
  return operand.type == type && operand.extent == x.extent;
}

/// A vector with an extent is refused, because the size of its one row changes from run to run.
Status require_f32_rows(const Node& x) {
  return require(is_f32(x) && (!x.extent || rank(x) > 1), "x must be F32, with rows of a fixed size");
}

Status require_limit(float limit) {
  return require(std::isnormal(limit) && limit > 0, "the limit must be a finite number above 0");
}

/// For a result [T, n, ...] with one entry for each of the indices [T, n].
Status take_shape_of(const Node& indices, const Node& tokens, Node& result) {
  const TensorType wanted{DType::kI32, {tokens.type.shape[0], indices.type.shape[1]}};
  result.type.shape[1] = indices.type.shape[1];
  return require(matches(indices, wanted, tokens), "there must be one row of I32 indices for each token");
}

Status check_queries_and_cache(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(require(is_f32(in[0]) && rank(in[0]) == 3, "q must be F32 [tokens, heads, size]"));
  for (const Node* cache : {&in[1], &in[2]}) {
    KEEL_TRY(require(is_cache_type(*cache) && rank(*cache) == 3 && !cache->extent,
                     "k and v must be fixed F32, F16, BF16 or Q8_0 [slots, groups, size]"));
  }
  const Shape& q = in[0].type.shape;
  const Shape& k = in[1].type.shape;
  const Shape& v = in[2].type.shape;
  out[0].type.shape[2] = v[2];
  KEEL_TRY(require(k[0] == v[0] && k[1] == v[1], "k and v differ in slots or groups"));
  KEEL_TRY(require(q[2] == k[2], "the heads of q and k differ in size"));
  return require(q[1] % k[1] == 0, "the heads of q must be a multiple of the groups of k");
}

Status require_ranges(const Node& ranges, const Node& q) {
  return require(matches(ranges, {DType::kI32, {q.type.shape[0], 2}}, q),
                 "there must be one I32 range [begin, end) for each token");
}

Status require_page_table(const Node& table) {
  return require(
      table.type.dtype == DType::kI32 && rank(table) == 1 && table.type.shape[0] <= INT32_MAX / kPageSlots,
      "the page table must be an I32 vector of fewer than 2^23 pages");
}

/// The operands from number `sinks` on are optional.
Status check_attention(const OpArguments& in, std::span<Node> out, std::size_t sinks) {
  KEEL_TRY(check_queries_and_cache(in, out));
  KEEL_TRY(require(in.size() == sinks || is_fixed_vector(in[sinks], in[0].type.shape[1]),
                   "there must be one F32 sink for each head"));
  return require_ranges(in[3], in[0]);
}

Status require_state_slots(const Node& slots, const Node& x) {
  return require(matches(slots, {DType::kI32, {x.type.shape[0], 2}}, x),
                 "there must be two I32 slots, to read and to write, for each token");
}

/// A recurrence over a matrix for each head. Operands 3 and 4 have a number for each head.
Status check_recurrence(const OpArguments& in, std::span<Node> out, const Node& queries, const Node& keys,
                        const Node& values) {
  KEEL_TRY(require(is_f32(queries) && rank(queries) == 3 && matches(keys, queries.type, queries),
                   "q and k must be F32 [tokens, key heads, size], of one shape and extent"));
  const Shape& q = queries.type.shape;
  const Shape& v = values.type.shape;
  KEEL_TRY(require(matches(values, {DType::kF32, {q[0], v[1], v[2]}}, queries) && v[1] % q[1] == 0,
                   "v must be F32 [tokens, heads, size], and its heads a multiple of the key heads"));
  out[0].type.shape = v;
  const TensorType per_head{DType::kF32, {q[0], v[1]}};
  KEEL_TRY(require(matches(in[3], per_head, in[0]) && matches(in[4], per_head, in[0]),
                   "there must be one F32 log_decay and one beta for each token and head"));
  KEEL_TRY(require(in[5].type == TensorType{DType::kF32, {in[5].type.shape[0], v[1], q[2], v[2]}},
                   "the state must be F32 [slots, heads, key size, value size]"));
  return require_state_slots(in[6], in[0]);
}

Status cast_rule(const OpArguments& in, std::span<Node> out) {
  const DType dtype = out[0].type.dtype = in.requested.dtype;
  return require(is_numeric(in[0]) ? is_float(dtype) : dtype == DType::kI32,
                 "I32 stays I32, and other types become F32, F16 or BF16");
}

Status unary_rule(const OpArguments& in, std::span<Node> /*out*/) {
  return require(is_f32(in[0]), "x must be F32");
}

Status soft_cap_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(require_limit(in.attributes.limit));
  return unary_rule(in, out);
}

Status broadcast_rule(const OpArguments& in, std::span<Node> /*out*/) {
  const Node& a = in[0];
  const Node& b = in[1];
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

Status gated_rule(const OpArguments& in, std::span<Node> /*out*/) {
  return require(is_f32(in[0]) && matches(in[1], in[0].type, in[0]),
                 "the operands must be F32, of one shape and extent");
}

Status clamped_gated_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(require_limit(in.attributes.limit));
  return gated_rule(in, out);
}

Status norm_rule(const OpArguments& in, std::span<Node> /*out*/) {
  KEEL_TRY(require_f32_rows(in[0]));
  KEEL_TRY(require(in.attributes.epsilon >= 0, "epsilon must not be negative"));
  const std::int64_t size = in[0].type.shape.row_size();
  return require(is_fixed_vector(in[1], size) && (in.size() == 2 || is_fixed_vector(in[2], size)),
                 "the weight and the bias must be F32 vectors as long as a row of x");
}

Status softmax_rule(const OpArguments& in, std::span<Node> /*out*/) { return require_f32_rows(in[0]); }

Status hadamard_rule(const OpArguments& in, std::span<Node> /*out*/) {
  KEEL_TRY(require_f32_rows(in[0]));
  const std::int64_t count = in.attributes.count;
  return require(count > 0 && (count & (count - 1)) == 0 && in[0].type.shape.row_size() % count == 0,
                 "count must be a power of two that divides the rows");
}

Status top_k_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(require_f32_rows(in[0]));
  const std::int64_t k = in.requested.shape.row_size();
  const std::int64_t size = in[0].type.shape.row_size();
  out[0].type.dtype = DType::kI32;
  out[0].type.shape[rank(in[0]) - 1] = k;
  return require(k > 0 && k <= size && size <= INT32_MAX, "k must be from 1 to the size of a row");
}

Status matmul_rule(const OpArguments& in, std::span<Node> out) {
  const Node& x = in[0];
  const Node& weight = in[1];
  KEEL_TRY(require_f32_rows(x));
  KEEL_TRY(require(is_numeric(weight) && rank(weight) == 2 && !weight.extent,
                   "the weight must be a fixed matrix, and not I32"));
  out[0].type.shape[rank(x) - 1] = weight.type.shape[0];
  return require(weight.type.shape[1] == x.type.shape.row_size(),
                 "the rows of x and of the weight differ in size");
}

Status expert_matmul_rule(const OpArguments& in, std::span<Node> out) {
  const Node& x = in[0];
  const Node& weights = in[1];
  KEEL_TRY(require(is_f32(x) && rank(x) == 3, "x must be F32 [tokens, experts used or 1, size]"));
  KEEL_TRY(require(is_numeric(weights) && rank(weights) == 3 && !weights.extent,
                   "the weights must be fixed [experts, rows, size], and not I32"));
  KEEL_TRY(take_shape_of(in[2], x, out[0]));
  out[0].type.shape[2] = weights.type.shape[1];
  KEEL_TRY(require(x.type.shape[1] == 1 || x.type.shape[1] == out[0].type.shape[1],
                   "a token needs one row of x, or one for each expert that it uses"));
  return require(weights.type.shape[2] == x.type.shape[2], "the rows of x and of the weights differ in size");
}

Status weighted_sum_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(require(is_f32(in[0]) && rank(in[0]) == 3, "x must be F32 [tokens, rows, size]"));
  const Shape& shape = in[0].type.shape;
  out[0].type.shape = {shape[0], shape[2]};
  return require(matches(in[1], {DType::kF32, {shape[0], shape[1]}}, in[0]),
                 "there must be one F32 routing weight for each row of x");
}

Status gather_rows_rule(const OpArguments& in, std::span<Node> out) {
  const Node& table = in[0];
  const Node& indices = in[1];
  out[0].type.shape[0] = indices.type.shape[0];
  out[0].extent = indices.extent;
  KEEL_TRY(
      require(is_numeric(table) && rank(table) >= 2, "the table must have 2 or more axes, and not be I32"));
  return require(indices.type.dtype == DType::kI32 && rank(indices) == 1,
                 "the indices must be an I32 vector");
}

Status gather_within_rule(const OpArguments& in, std::span<Node> out) {
  const Node& tables = in[0];
  const Node& indices = in[1];
  KEEL_TRY(require(is_numeric(tables) && rank(tables) == 3, "the tables must have 3 axes, and not be I32"));
  if (tables.extent || tables.type.shape[0] > 1) return take_shape_of(indices, tables, out[0]);
  out[0].type.shape[0] = indices.type.shape[0];
  out[0].extent = indices.extent;
  return take_shape_of(indices, indices, out[0]);
}

Status scatter_rows_rule(const OpArguments& in, std::span<Node> /*out*/) {
  const Node& state = in[0];
  const Node& rows = in[2];
  KEEL_TRY(require(is_cache_type(state) && rank(state) >= 2,
                   "the state must be F32, F16, BF16 or Q8_0, with 2 or more axes"));
  Shape shape = state.type.shape;
  shape[0] = rows.type.shape[0];
  KEEL_TRY(
      require(rows.type == TensorType{DType::kF32, shape}, "the rows must be F32, shaped like the state's"));
  return require(matches(in[1], {DType::kI32, {shape[0]}}, rows), "there must be one I32 index for each row");
}

Status rope_rule(const OpArguments& in, std::span<Node> /*out*/) {
  const Node& x = in[0];
  KEEL_TRY(require(is_f32(x) && rank(x) == 3, "x must be F32 [tokens, heads, size]"));
  KEEL_TRY(require(matches(in[1], {DType::kI32, {x.type.shape[0]}}, x),
                   "there must be one I32 position for each token"));
  const std::int64_t pairs = in[2].type.shape[0];
  return require(is_fixed_vector(in[2], pairs) && 2 * pairs <= x.type.shape[2],
                 "the frequencies must be an F32 vector, at most half as long as a head");
}

Status attention_rule(const OpArguments& in, std::span<Node> out) { return check_attention(in, out, 4); }

Status paged_attention_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(check_attention(in, out, 5));
  KEEL_TRY(require(in[1].type.shape[0] % kPageSlots == 0, "the slots of k and v must be whole pages"));
  return require_page_table(in[4]);
}

Status masked_attention_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(check_attention(in, out, 5));
  const std::int64_t width = in[4].type.shape.row_size();
  return require(matches(in[4], {DType::kF16, {in[0].type.shape[0], width}}, in[0]) &&
                     (width == 1 || in[4].layout.strides[1] == 1),
                 "the mask must have one row of consecutive F16 elements for each token");
}

Status select_slots_rule(const OpArguments& in, std::span<Node> out) {
  const Node& q = in[0];
  const Node& keys = in[1];
  const std::int64_t block = in.attributes.count;
  const std::int64_t width = in.requested.shape.row_size();
  KEEL_TRY(require(is_f32(q) && rank(q) == 3, "q must be F32 [tokens, heads, size]"));
  KEEL_TRY(require(block > 0 && kPageSlots % block == 0, "a block must divide a page"));
  KEEL_TRY(require(width >= 2 * block - 1 && width < INT32_MAX && (width + 1) % block == 0,
                   "it must choose one block or more, and fewer than 2^31 slots"));
  out[0].type = {DType::kI32, {q.type.shape[0], width}};
  KEEL_TRY(require((is_f32(keys) || keys.type.dtype == DType::kF16) && rank(keys) == 2 && !keys.extent &&
                       keys.type.shape[1] == q.type.shape[2],
                   "the keys must be fixed F32 or F16 [blocks, size]"));
  KEEL_TRY(require(keys.type.shape[0] % (kPageSlots / block) == 0 && keys.type.shape[0] <= INT32_MAX / block,
                   "the blocks must be whole pages, of fewer than 2^31 slots in all"));
  KEEL_TRY(require_ranges(in[2], q));
  return require_page_table(in[3]);
}

Status sparse_attention_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(check_queries_and_cache(in, out));
  return require(matches(in[3], {DType::kI32, {in[0].type.shape[0], in[3].type.shape[1]}}, in[0]),
                 "there must be one row of I32 slots for each token");
}

Status causal_conv_rule(const OpArguments& in, std::span<Node> /*out*/) {
  KEEL_TRY(require(is_f32(in[0]) && rank(in[0]) == 3, "x must be F32 [tokens, heads, size]"));
  const Shape& x = in[0].type.shape;
  const std::int64_t taps = in[1].type.shape[0];
  KEEL_TRY(require(in[1].type == TensorType{DType::kF32, {taps, x[1], x[2]}} && !in[1].extent && taps >= 2,
                   "the filters must be fixed F32 [taps, heads, size], with 2 or more taps"));
  KEEL_TRY(require(in[2].type == TensorType{DType::kF32, {in[2].type.shape[0], x[1], taps - 1, x[2]}},
                   "the state must be F32 [slots, heads, taps - 1, size]"));
  return require_state_slots(in[3], in[0]);
}

Status delta_rule(const OpArguments& in, std::span<Node> out) {
  return check_recurrence(in, out, in[0], in[1], in[2]);
}

Status selective_scan_rule(const OpArguments& in, std::span<Node> out) {
  return check_recurrence(in, out, in[2], in[1], in[0]).within("with c, b, x and step as q, k, v and beta");
}

Status concat_rule(const OpArguments& in, std::span<Node> out) {
  KEEL_TRY(require(is_f32(in[0]) && rank(in[0]) == 3, "a must be F32 [tokens, heads, size]"));
  const Shape& a = in[0].type.shape;
  const std::int64_t size = in[1].type.shape.row_size();
  out[0].type.shape[2] += size;
  return require(matches(in[1], {DType::kF32, {a[0], a[1], size}}, in[0]),
                 "b must be F32, with the tokens and the heads of a");
}

Status head_matmul_rule(const OpArguments& in, std::span<Node> out) {
  const Node& x = in[0];
  const Node& weights = in[1];
  KEEL_TRY(require(is_f32(x) && rank(x) == 3, "x must be F32 [tokens, heads, size]"));
  KEEL_TRY(require(is_numeric(weights) && rank(weights) == 3 && !weights.extent,
                   "the weights must be fixed [heads, rows, size], and not I32"));
  out[0].type.shape[2] = weights.type.shape[1];
  return require(weights.type.shape[0] == x.type.shape[1] && weights.type.shape[2] == x.type.shape[2],
                 "x and the weights differ in heads, or in the size of their rows");
}

Status top_groups_rule(const OpArguments& in, std::span<Node> /*out*/) {
  const Shape& shape = in[0].type.shape;
  KEEL_TRY(require(is_f32(in[0]) && rank(in[0]) == 3 && shape[2] >= 2,
                   "x must be F32 [tokens, groups, size], with 2 or more scores in a group"));
  return require(in.attributes.count > 0 && in.attributes.count <= shape[1],
                 "it must keep from 1 to all of the groups");
}

using enum OperandDef::Kind;
using enum Sharding;

// Each entry has the op, its name, operands, attributes, shape rule and sharding class.
// clang-format off
constexpr OpDef kOps[] = {
    {Op::kInput, "input", {}, {}},
    {Op::kWeight, "weight", {}, {}},
    {Op::kState, "state", {}, {}},
    {Op::kReshape, "reshape", {{"x"}}, {}, reshape_rule, kView},
    {Op::kSlice, "slice", {{"x"}}, {kAxis, kBegin}, slice_rule, kView},
    {Op::kPermute, "permute", {{"x"}}, {kOrder}, permute_rule, kView},
    {Op::kCast, "cast", {{"x"}}, {}, cast_rule, kElementwise},
    {Op::kAdd, "add", {{"a"}, {"b"}}, {}, broadcast_rule, kElementwise},
    {Op::kMul, "mul", {{"a"}, {"b"}}, {}, broadcast_rule, kElementwise},
    {Op::kScale, "scale", {{"x"}}, {kScale}, unary_rule, kElementwise},
    {Op::kActivate, "activate", {{"x"}}, {kActivation}, unary_rule, kElementwise},
    {Op::kGated, "gated", {{"gate"}, {"up"}}, {kActivation}, gated_rule, kElementwise},
    {Op::kRmsNorm, "rms_norm", {{"x"}, {"weight"}}, {kEpsilon}, norm_rule, kRows},
    {Op::kLayerNorm, "layer_norm", {{"x"}, {"weight"}, {"bias"}}, {kEpsilon}, norm_rule, kRows},
    {Op::kMatMul, "matmul", {{"x"}, {"weight"}}, {}, matmul_rule, kMatMul},
    {Op::kGatherRows, "gather_rows", {{"table"}, {"indices", kIndices}}, {}, gather_rows_rule, kLookup},
    {.op = Op::kScatterRows,
     .name = "scatter_rows",
     .operands = {{"state", kState}, {"indices", kIndices}, {"rows"}},
     .attributes = {},
     .shape_rule = scatter_rows_rule,
     .sharding = kScatter,
     .new_values = 0},
    {Op::kRope, "rope", {{"x", kValue, 1}, {"positions"}, {"frequencies"}}, {kPairing, kScale}, rope_rule, kHeads},
    {Op::kAttention, "attention",
     {{"q", kValue, 1}, {"k", kValue, 1}, {"v", kValue, 1}, {"ranges", kIndices}, {"sinks", kOptional, 0}},
     {kScale}, attention_rule, kHeads},
    {Op::kDiv, "div", {{"a"}, {"b"}}, {}, broadcast_rule, kGather},
    {Op::kMaximum, "maximum", {{"a"}, {"b"}}, {}, broadcast_rule, kGather},
    {Op::kSoftmax, "softmax", {{"x"}}, {}, softmax_rule, kGather},
    {Op::kTopK, "top_k", {{"x"}}, {}, top_k_rule, kGather},
    {Op::kGatherWithin, "gather_within", {{"tables"}, {"indices", kIndices}}, {}, gather_within_rule, kGather},
    {Op::kExpertMatMul, "expert_matmul", {{"x"}, {"weights"}, {"experts", kIndices}}, {}, expert_matmul_rule,
     kMatMul},
    {Op::kWeightedSum, "weighted_sum", {{"x"}, {"routing_weights"}}, {}, weighted_sum_rule, kExpertSum},
    {Op::kSoftCap, "soft_cap", {{"x"}}, {kLimit}, soft_cap_rule, kElementwise},
    {Op::kClampedGated, "clamped_gated", {{"gate"}, {"up"}}, {kScale, kLimit}, clamped_gated_rule, kElementwise},
    {Op::kResult, "result", {{"op"}}, {kIndex}},
    {Op::kUnary, "unary", {{"x"}}, {kFunction}, unary_rule, kElementwise},
    {Op::kGatedDeltaRule, "gated_delta_rule",
     {{"q", kValue, 1}, {"k", kValue, 1}, {"v", kValue, 1}, {"log_decay", kValue, 1}, {"beta", kValue, 1},
      {"state", kState, 1}, {"slots", kIndices}},
     {kScale, kHeadOrder}, delta_rule, kHeads},
    {Op::kPagedAttention, "paged_attention",
     {{"q", kValue, 1}, {"k", kValue, 1}, {"v", kValue, 1}, {"ranges", kIndices}, {"page_table", kIndices},
      {"sinks", kOptional, 0}},
     {kScale}, paged_attention_rule, kHeads},
    {Op::kCausalConv, "causal_conv",
     {{"x", kValue, 1}, {"filters", kValue, 1}, {"state", kState, 1}, {"slots", kIndices}},
     {}, causal_conv_rule, kHeads},
    {Op::kConcat, "concat", {{"a", kValue, 1}, {"b", kValue, 1}}, {}, concat_rule, kHeads},
    {Op::kHeadMatMul, "head_matmul", {{"x", kValue, 1}, {"weights", kValue, 0}}, {}, head_matmul_rule, kHeads},
    {Op::kKeepTopGroups, "keep_top_groups", {{"x"}}, {kCount}, top_groups_rule, kGather},
    {Op::kSelectiveScan, "selective_scan",
     {{"x", kValue, 1}, {"b", kValue, 1}, {"c", kValue, 1}, {"log_decay", kValue, 1}, {"step", kValue, 1},
      {"state", kState, 1}, {"slots", kIndices}},
     {}, selective_scan_rule, kHeads},
    {Op::kSelectSlots, "select_slots", {{"q"}, {"keys"}, {"ranges", kIndices}, {"page_table", kIndices}},
     {kCount}, select_slots_rule, kGather},
    {Op::kSparseAttention, "sparse_attention",
     {{"q", kValue, 1}, {"k", kValue, 1}, {"v", kValue, 1}, {"slots", kIndices}},
     {kScale}, sparse_attention_rule, kHeads},
    {Op::kHadamard, "hadamard", {{"x"}}, {kCount}, hadamard_rule, kRows},
    {Op::kMaskedAttention, "masked_attention",
     {{"q", kValue, 1}, {"k", kValue, 1}, {"v", kValue, 1}, {"ranges", kIndices}, {"mask"}, {"sinks", kOptional, 0}},
     {kScale}, masked_attention_rule, kHeads},
};
// clang-format on

/// What the readers of the table rely on.
constexpr bool is_well_formed(const OpDef& def) {
  if (static_cast<std::ptrdiff_t>(def.op) != &def - kOps) return false;
  if (def.sharding == kHeads && def.operands[0].head_axis == OperandDef::kNoHeads) return false;
  // An op without a new value has one result, and is not split.
  if (def.new_values == 0)
    return def.count(kState) == 1 && (def.sharding == kScatter || def.sharding == kGather);
  // A rank holds all of a state, or a run of its heads.
  return std::ranges::all_of(def.operands, [&](const OperandDef& operand) {
    return operand.kind != kState || def.sharding == kGather ||
           (def.sharding == kHeads && operand.head_axis == kHeadAxis);
  });
}
static_assert(std::ranges::all_of(kOps, is_well_formed));

}  // namespace
}  // namespace op_table

std::span<const OpDef> all_ops() noexcept { return op_table::kOps; }

}  // namespace keel
