// The definition of every op: first the attributes, and then the table.

#include "graph/op_table.h"

#include "graph/shape_rules.h"
#include "graph/view_rules.h"

namespace keel {
namespace op_table {
namespace {

constexpr std::string_view kUnaryNames[] = {"exp", "sigmoid", "softplus", "squared_relu", "signed_sqrt"};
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

using namespace shape_rules;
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
