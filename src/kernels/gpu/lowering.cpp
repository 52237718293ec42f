// For each op: which kernels run, on which operands, in how many groups.

#include "kernels/gpu/lowering.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "graph/mixers.h"
#include "kernels/gpu/lower_mixers.h"
#include "kernels/gpu/panels.h"

namespace keel::gpu {
namespace {

/// Up to these many rows, reading the weights for each beats a tile that is mostly empty; and up to these
/// many tokens, attention needs the context's parts to fill a device.
constexpr U32 kFewProductRows = 4;
constexpr U32 kFewAttentionTokens = 8;

static_assert(kSlotsInPage == kPageSlots);

std::size_t group_per_row(const Arguments& with) { return rows(with.result); }

Variant gathering_kernel(const Operand& source, DType dtype) {
  const bool decodes = source.view.in_panels != 0 || is_quantized(dtype);
  if (!decodes) return {"gather", "", true};
  return {
      .kernel = "gather", .macros = decoder_macros(dtype), .scalar = true, .build_name = info(dtype).name};
}

bool is_contiguous(const Node& node) {
  const Strides wanted = contiguous_strides(node.type.shape);
  for (int axis = 0; axis < node.type.shape.rank(); ++axis) {
    if (node.type.shape[axis] > 1 && node.layout.strides[axis] != wanted[axis]) return false;
  }
  return true;
}

void lower_gather(LaunchListBuilder& builder, const Node& node, U32 mode) {
  const Value table = node.inputs[0];
  const TensorType& type = builder.graph()[table].type;
  const std::optional<Operand> stored = type.shape.rank() == 2 ? builder.stored_panels(table) : std::nullopt;
  const Operand source = stored ? *stored : builder.operand(table);
  builder.add(
      {gathering_kernel(source, type.dtype),
       group_per_chunk,
       {builder.result(), source, mode != kGatherNothing ? builder.operand(node.inputs[1]) : Operand()},
       {.mode = mode}});
}

void lower_scatter(LaunchListBuilder& builder, const Node& node) {
  const auto groups = [](const Arguments& with) -> std::size_t {
    const U32 count = with.b.shape[3];
    if (count == 0) return 0;
    return rows(with.a) / count * pieces(with.a.shape[3], kScatterChunk) *
           std::min<U32>(count, kScatterShares);
  };
  builder.add({{"scatter"},
               groups,
               {builder.result(), builder.operand(node.inputs[2]), builder.operand(node.inputs[1])}});
}

void lower_elementwise(LaunchListBuilder& builder, const Node& node) {
  Launch launch{{"elementwise"},
                group_per_chunk,
                operands_in_order(builder, node),
                {.number = node.op == Op::kActivate ? 1 : node.attributes.scale,
                 .factor = node.attributes.limit,
                 .mode = elementwise_mode(node)}};
  if (Operand& second = launch.operands[2]; second.buffer != Operand::kAbsent) {
    second.extent = {};
    for (int axis = 0; axis < kMaxRank; ++axis) {
      if (second.view.shape[axis] == 1) second.view.strides[axis] = 0;
      second.view.shape[axis] = launch.operands[0].view.shape[axis];
    }
  }
  builder.add(std::move(launch));
}

void lower_unary(LaunchListBuilder& builder, const Node& node) {
  const auto add = [&](U32 mode) {
    builder.add({{"unary"}, group_per_chunk, operands_in_order(builder, node), {.mode = mode}});
  };
  switch (node.attributes.function) {
    case Unary::kExp: return add(kUnaryExp);
    case Unary::kSigmoid: return add(kUnarySigmoid);
    case Unary::kSoftplus: return add(kUnarySoftplus);
    case Unary::kSquaredRelu: return add(kUnarySquaredRelu);
    case Unary::kSignedSqrt: return add(kUnarySignedSqrt);
    case Unary::kGeluErf: return add(kUnaryGeluErf);
  }
}

void lower_norm(LaunchListBuilder& builder, const Node& node) {
  builder.add({node.op == Op::kLayerNorm
                   ? Variant{.kernel = "norm", .macros = " -DCENTRED=1", .build_name = "centred"}
                   : Variant{"norm", " -DCENTRED=0"},
               group_per_row,
               operands_in_order(builder, node),
               {.number = node.attributes.epsilon}});
}

void lower_rope(LaunchListBuilder& builder, const Node& node) {
  const auto groups = [](const Arguments& with) {
    return with.a.shape[1] * pieces(with.a.shape[2], kRopeHeads);
  };
  const bool adjacent = node.attributes.pairing == RopePairing::kAdjacent;
  builder.add({{"rope"},
               groups,
               operands_in_order(builder, node),
               {.number = node.attributes.scale, .mode = adjacent ? 1U : 0U}});
}

void lower_matmul(LaunchListBuilder& builder, const Node& node) {
  constexpr std::size_t kTileBytes = sizeof(float) * (kSlice * kTileRows + kTileTokens * (kSlice + 1));
  const bool tiles =
      node.type.shape.row_count() > kFewProductRows && kTileBytes <= builder.limits().local_bytes;
  const auto vector_groups = [](const Arguments& with) {
    return rows(with.a) > with.few_rows ? 0 : rows(with.a) * pieces(spanned_rows(with.b), kPanelRows);
  };
  const auto tile_groups = [](const Arguments& with) {
    return rows(with.a) <= with.few_rows
               ? 0
               : pieces(rows(with.a), kTileTokens) * pieces(spanned_rows(with.b), kTileRows);
  };
  Launch launch{{"matvec", decoder_macros(builder.graph()[node.inputs[1]].type.dtype)},
                vector_groups,
                {builder.result(), contiguous(builder, node.inputs[0]), in_panels(builder, node.inputs[1])},
                {.few_rows = tiles ? kFewProductRows : std::numeric_limits<U32>::max()}};
  if (!tiles || node.extent) builder.add(launch);
  if (!tiles) return;
  launch.variant.kernel = "matmul";
  launch.groups = tile_groups;
  builder.add(std::move(launch));
}

void lower_experts(LaunchListBuilder& builder, const Node& node) {
  const TensorType& type = builder.graph()[node.inputs[1]].type;
  const Operand panels = in_panels(builder, node.inputs[1]);
  const bool start_panels = (panels.view.first_row | type.shape[1]) % kPanelRows == 0;
  builder.add(
      {{.kernel = "experts", .macros = decoder_macros(type.dtype), .build_name = info(type.dtype).name},
       [](const Arguments& with) { return rows(with.result) * with.count; },
       {builder.result(), contiguous(builder, node.inputs[0]), panels,
        node.op == Op::kExpertMatMul ? builder.operand(node.inputs[2]) : Operand()},
       {.count = static_cast<U32>(pieces(type.shape[1], kPanelRows) + (start_panels ? 0 : 1))}});
}

void lower_top_k(LaunchListBuilder& builder, const Node& node) {
  constexpr std::int64_t kLongestRow = 4096;  // The kernel's work can grow with its square.
  if (builder.graph()[node.inputs[0]].type.shape.row_size() > kLongestRow) return builder.decline();
  builder.add({{"top_k"}, group_per_row, operands_in_order(builder, node)});
}

void lower_hadamard(LaunchListBuilder& builder, const Node& node) {
  const auto count = static_cast<U32>(node.attributes.count);
  if (count > kHadamardValues) return builder.decline();
  builder.add({{"hadamard"}, group_per_row, operands_in_order(builder, node), {.count = count}});
}

void lower_keep_top_groups(LaunchListBuilder& builder, const Node& node) {
  builder.add({{"keep_top_groups"},
               [](const Arguments& with) -> std::size_t { return with.result.shape[1]; },
               operands_in_order(builder, node),
               {.count = static_cast<U32>(node.attributes.count)}});
}

/// One for each token and each batch of heads that share their keys.
std::size_t attention_jobs(const Arguments& with) {
  const std::size_t groups = with.b.shape[2];
  return with.a.shape[1] * groups * pieces(with.a.shape[2] / groups, kAttentionHeads);
}

std::int64_t context_parts(std::int64_t slots) {
  return std::min<std::int64_t>(ceil_div<std::int64_t>(slots, kLeastContextPart), kMostContextParts);
}

/// With the most room that fits the local memory, in few sizes, so that models share one build.
std::optional<Variant> attention_kernel(std::size_t key_size, std::size_t value_size,
                                        std::size_t local_bytes) {
  constexpr std::size_t kSoftmaxFloats = 8;
  constexpr std::size_t kLeastLanes = 64;
  const std::size_t fewest_lanes = std::clamp(std::bit_ceil(value_size), kLeastLanes, widest_group(1));
  for (const auto& [key_step, lanes] :
       {std::pair<std::size_t, std::size_t>{256, widest_group(1)}, {8, fewest_lanes}}) {
    const std::size_t key_room = round_up(key_size, key_step);
    const std::size_t value_room = round_up(value_size, lanes);
    const std::size_t floats = kAttentionHeads * (key_room + value_room + kAttentionChunk + kSoftmaxFloats);
    if (sizeof(float) * floats + (sizeof(U32) + sizeof(float)) * kAttentionChunk <= local_bytes) {
      return Variant{.kernel = "attention",
                     .macros = fmt::format(" -DKEY_ROOM={} -DVALUE_ROOM={}", key_room, value_room),
                     .most_lanes = lanes};
    }
  }
  return std::nullopt;
}

void lower_attention(LaunchListBuilder& builder, const Node& node) {
  const Shape& keys = builder.graph()[node.inputs[1]].type.shape;
  const Shape& shape = node.type.shape;
  const std::optional<Variant> kernel = attention_kernel(keys[2], shape[2], builder.limits().local_bytes);
  if (!kernel) return builder.decline();
  const bool splits = context_parts(reachable_slots(builder.graph(), node)) > 1 &&
                      (node.extent || shape[0] <= kFewAttentionTokens);

  Launch launch{*kernel,
                group_per_attention_job,
                attention_operands(builder, node),
                {.number = node.attributes.scale, .few_rows = splits ? kFewAttentionTokens : 0},
                attention_extras(builder, node)};
  builder.add(launch);
  if (splits) add_split_attention(builder, node, launch);
  add_sinks(builder, node, launch);
}

}  // namespace

std::size_t group_per_chunk(const Arguments& with) {
  return rows(with.result) * pieces(with.result.shape[3], kRowChunk);
}

Operand contiguous(LaunchListBuilder& builder, Value value) {
  const Node& node = builder.graph()[value];
  const Operand source = builder.operand(value);
  if (is_contiguous(node)) return source;
  const Operand copy = builder.temporary(node.type, node.extent);
  builder.add({gathering_kernel(source, node.type.dtype), group_per_chunk, {copy, source}});
  return copy;
}

Operand in_panels(LaunchListBuilder& builder, Value value) {
  if (const std::optional<Operand> stored = builder.stored_panels(value)) return *stored;
  const Node& node = builder.graph()[value];
  const TensorType type = as_matrix(node.type);
  const bool has_even_rows = node.type.shape.rank() == 2
                                 ? is_quantized(type.dtype) || node.layout.strides[1] == 1
                                 : is_contiguous(node);
  if (!has_even_rows && is_quantized(type.dtype)) builder.decline();  // Strided blocks of experts.
  const Operand source =
      has_even_rows || is_quantized(type.dtype) ? builder.operand(value) : contiguous(builder, value);
  const Operand panels = builder.temporary_panels(type);
  const std::int64_t pitch = node.type.shape.rank() == 2 ? source.view.strides[2] : type.shape[1];
  builder.add(rearrange(panels, source, type, 0, type.bytes(), bytes_of(type.dtype, pitch)));
  return panels;
}

decltype(Launch::operands) operands_in_order(LaunchListBuilder& builder, const Node& node) {
  decltype(Launch::operands) operands = {builder.result()};
  for (std::size_t i = 1; i < operands.size() && i <= node.inputs.size(); ++i)
    operands[i] = builder.operand(node.inputs[i - 1]);
  return operands;
}

U32 elementwise_mode(const Node& node) {
  if (node.op == Op::kAdd) return kModeAdd;
  if (node.op == Op::kMul) return kModeMul;
  if (node.op == Op::kScale) return kModeScale;
  if (node.op == Op::kDiv) return kModeDiv;
  if (node.op == Op::kMaximum) return kModeMaximum;
  if (node.op == Op::kSoftCap) return kModeSoftCap;
  if (node.op == Op::kClampedGated) return kModeClampedGated;
  return node.attributes.activation == Activation::kSilu ? kModeSilu : kModeGelu;
}

decltype(Launch::operands) attention_operands(LaunchListBuilder& builder, const Node& node) {
  TensorType with_log_sum = node.type;
  ++with_log_sum.shape[2];
  decltype(Launch::operands) operands = {sinks_of(node) ? builder.temporary(with_log_sum, node.extent)
                                                        : builder.result()};
  for (std::size_t i = 1; i < operands.size(); ++i) operands[i] = builder.operand(node.inputs[i - 1]);
  return operands;
}

std::vector<Operand> attention_extras(LaunchListBuilder& builder, const Node& node) {
  const auto optional = [&](Value value) { return value ? builder.operand(value) : Operand(); };
  return {optional(page_table_of(node)), optional(mask_of(node))};
}

void add_sinks(LaunchListBuilder& builder, const Node& node, const Launch& attention) {
  if (!sinks_of(node)) return;
  builder.add(
      {{"sinks"}, group_per_row, {builder.result(), attention.operands[0], builder.operand(sinks_of(node))}});
}

std::size_t group_per_attention_job(const Arguments& with) {
  return with.a.shape[1] > with.few_rows ? attention_jobs(with) : 0;
}

void add_split_attention(LaunchListBuilder& builder, const Node& node, Launch launch) {
  const Shape& shape = node.type.shape;
  const std::int64_t parts = context_parts(reachable_slots(builder.graph(), node));
  const Operand result = launch.operands[0];
  const std::int64_t tokens = std::min<std::int64_t>(shape[0], launch.settings.few_rows);
  const Operand partial = builder.temporary({DType::kF32, {tokens, shape[1], parts, shape[2] + 2}});
  launch.settings.mode = static_cast<U32>(parts);
  launch.operands[0] = partial;
  launch.groups = [](const Arguments& with) {
    return with.a.shape[1] > with.few_rows ? 0 : attention_jobs(with) * with.mode;
  };
  builder.add(launch);

  launch.variant = {"merge_parts"};
  launch.more.pop_back();  // The mask.
  launch.operands[0] = result;
  launch.operands[1] = partial;
  launch.groups = [](const Arguments& with) {
    return with.result.shape[1] > with.few_rows ? 0 : rows(with.result);
  };
  builder.add(std::move(launch));
}

void lower(LaunchListBuilder& builder, const Node& node) {
  switch (node.op) {
    case Op::kCast: return lower_gather(builder, node, kGatherNothing);
    case Op::kGatherRows: return lower_gather(builder, node, kGatherEntries);
    case Op::kGatherWithin: return lower_gather(builder, node, kGatherWithin);
    case Op::kScatterRows: return lower_scatter(builder, node);
    case Op::kAdd:
    case Op::kMul:
    case Op::kScale:
    case Op::kActivate:
    case Op::kDiv:
    case Op::kMaximum:
    case Op::kSoftCap:
    case Op::kClampedGated:
    case Op::kGated: return lower_elementwise(builder, node);
    case Op::kUnary: return lower_unary(builder, node);
    case Op::kRmsNorm:
    case Op::kLayerNorm: return lower_norm(builder, node);
    case Op::kRope: return lower_rope(builder, node);
    case Op::kMatMul: return lower_matmul(builder, node);
    case Op::kAttention:
    case Op::kMaskedAttention:
    case Op::kPagedAttention: return lower_attention(builder, node);
    case Op::kHeadMatMul:
    case Op::kExpertMatMul: return lower_experts(builder, node);
    case Op::kSoftmax: return builder.add({{"softmax"}, group_per_row, operands_in_order(builder, node)});
    case Op::kHadamard: return lower_hadamard(builder, node);
    case Op::kTopK: return lower_top_k(builder, node);
    case Op::kWeightedSum:
      return builder.add({{"weighted_sum"}, group_per_chunk, operands_in_order(builder, node)});
    case Op::kCausalConv: return lower_causal_conv(builder, node);
    case Op::kGatedDeltaRule:
    case Op::kSelectiveScan: return lower_recurrence(builder, node);
    case Op::kConcat: return builder.add({{"concat"}, group_per_chunk, operands_in_order(builder, node)});
    case Op::kKeepTopGroups: return lower_keep_top_groups(builder, node);
    case Op::kSelectSlots: return lower_select_slots(builder, node);
    case Op::kSparseAttention: return lower_sparse_attention(builder, node);
    default: return builder.decline();
  }
}

}  // namespace keel::gpu
