// For each op: which kernels run, on which operands, in how many groups.

#include "kernels/gpu/lowering.h"

#include <algorithm>

#include "kernels/gpu/lower_attention.h"
#include "kernels/gpu/lower_mixers.h"
#include "kernels/gpu/lower_products.h"
#include "kernels/gpu/panels.h"

namespace keel::gpu {
namespace {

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
                 .slope = node.attributes.scale,
                 .limit = node.attributes.limit,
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

void lower_top_k(LaunchListBuilder& builder, const Node& node) {
  constexpr std::int64_t kLongestRow = 4096;  // The kernel's work can grow with its square.
  if (builder.graph()[node.inputs[0]].type.shape.row_size() > kLongestRow) return builder.decline();
  builder.add({{"top_k"}, group_per_row, operands_in_order(builder, node)});
}

void lower_hadamard(LaunchListBuilder& builder, const Node& node) {
  const auto count = static_cast<U32>(node.attributes.count);
  if (count > kHadamardValues || sizeof(float) * kHadamardValues > builder.limits().local_bytes)
    return builder.decline();
  builder.add({{"hadamard"}, group_per_row, operands_in_order(builder, node), {.count = count}});
}

void lower_keep_top_groups(LaunchListBuilder& builder, const Node& node) {
  builder.add({{"keep_top_groups"},
               [](const Arguments& with) -> std::size_t { return with.result.shape[1]; },
               operands_in_order(builder, node),
               {.count = static_cast<U32>(node.attributes.count)}});
}

}  // namespace

std::size_t group_per_row(const Arguments& with) { return rows(with.result); }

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

Operand with_whole_rows(LaunchListBuilder& builder, Value value) {
  const Node& node = builder.graph()[value];
  return node.layout.strides[node.type.shape.rank() - 1] == 1 ? builder.operand(value)
                                                              : contiguous(builder, value);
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
  if (bytes_of(type.dtype, pitch) > kMostValues) builder.decline();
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

void lower(LaunchListBuilder& builder, const Node& node) {
  if (const std::optional<ProductChain> chain = find_products(builder, {}))
    return lower_products(builder, *chain);
  if (const std::optional<RecurrentChain> chain = find_recurrence(builder);
      chain && fits_recurrence(builder, *chain))
    return lower_recurrence(builder, *chain);
  if (const std::optional<ConvChain> chain = find_conv(builder)) return lower_conv(builder, *chain);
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
    case Op::kAttention:
    case Op::kMaskedAttention:
    case Op::kPagedAttention: return lower_attention(builder, node);
    case Op::kSoftmax: return builder.add({{"softmax"}, group_per_row, operands_in_order(builder, node)});
    case Op::kHadamard: return lower_hadamard(builder, node);
    case Op::kTopK: return lower_top_k(builder, node);
    case Op::kWeightedSum:
      return builder.add({{"weighted_sum"}, group_per_chunk, operands_in_order(builder, node)});
    case Op::kConcat: return builder.add({{"concat"}, group_per_chunk, operands_in_order(builder, node)});
    case Op::kKeepTopGroups: return lower_keep_top_groups(builder, node);
    case Op::kSelectSlots: return lower_select_slots(builder, node);
    case Op::kSparseAttention: return lower_sparse_attention(builder, node);
    default: return builder.decline();
  }
}

}  // namespace keel::gpu
