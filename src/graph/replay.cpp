#include "graph/replay.h"

namespace keel {
namespace {

Value add_unnamed(GraphBuilder& builder, const Node& node, std::span<const Value> in) {
  const Attributes& with = node.attributes;
  const Shape& shape = node.type.shape;
  switch (node.op) {
    case Op::kInput: return builder.input(node.name, node.type, node.extent);
    case Op::kWeight: return builder.weight(node.name, node.type);
    case Op::kState: return builder.state(node.name, node.type);
    case Op::kReshape: return builder.reshape(in[0], shape);
    case Op::kSlice: return builder.slice(in[0], with.axis, with.begin, shape[with.axis]);
    case Op::kPermute: return builder.permute(in[0], std::span(with.order).first(shape.rank()));
    case Op::kCast: return builder.cast(in[0], node.type.dtype);
    case Op::kAdd: return builder.add(in[0], in[1]);
    case Op::kMul: return builder.mul(in[0], in[1]);
    case Op::kScale: return builder.scale(in[0], with.scale);
    case Op::kActivate: return builder.activate(in[0], with.activation);
    case Op::kGated: return builder.gated(in[0], in[1], with.activation);
    case Op::kRmsNorm: return builder.rms_norm(in[0], in[1], with.epsilon);
    case Op::kLayerNorm: return builder.layer_norm(in[0], in[1], in[2], with.epsilon);
    case Op::kMatMul: return builder.matmul(in[0], in[1]);
    case Op::kGatherRows: return builder.gather_rows(in[0], in[1]);
    case Op::kScatterRows: return builder.scatter_rows(in[0], in[1], in[2]);
    case Op::kRope: return builder.rope(in[0], in[1], in[2], with.pairing, with.scale);
    case Op::kAttention:
      return in.size() > 4 ? builder.attention(in[0], in[1], in[2], in[3], in[4], with.scale)
                           : builder.attention(in[0], in[1], in[2], in[3], with.scale);
    case Op::kDiv: return builder.div(in[0], in[1]);
    case Op::kMaximum: return builder.maximum(in[0], in[1]);
    case Op::kSoftmax: return builder.softmax(in[0]);
    case Op::kTopK: return builder.top_k(in[0], shape.row_size());
    case Op::kGatherWithin: return builder.gather_within(in[0], in[1]);
    case Op::kExpertMatMul: return builder.expert_matmul(in[0], in[1], in[2]);
    case Op::kWeightedSum: return builder.weighted_sum(in[0], in[1]);
    case Op::kSoftCap: return builder.soft_cap(in[0], with.limit);
    case Op::kClampedGated: return builder.clamped_gated(in[0], in[1], with.scale, with.limit);
  }
  return {};
}

}  // namespace

std::optional<std::size_t> operand_count(Op op) {
  switch (op) {
    case Op::kInput:
    case Op::kWeight:
    case Op::kState: return 0;
    case Op::kReshape:
    case Op::kSlice:
    case Op::kPermute:
    case Op::kCast:
    case Op::kScale:
    case Op::kSoftmax:
    case Op::kTopK:
    case Op::kSoftCap:
    case Op::kActivate: return 1;
    case Op::kAdd:
    case Op::kMul:
    case Op::kGated:
    case Op::kRmsNorm:
    case Op::kMatMul:
    case Op::kDiv:
    case Op::kMaximum:
    case Op::kGatherWithin:
    case Op::kWeightedSum:
    case Op::kClampedGated:
    case Op::kGatherRows: return 2;
    case Op::kLayerNorm:
    case Op::kScatterRows:
    case Op::kExpertMatMul:
    case Op::kRope: return 3;
    case Op::kAttention: return 4;
  }
  return std::nullopt;
}

Value replay(GraphBuilder& builder, const Node& node, std::span<const Value> operands) {
  return builder.name(add_unnamed(builder, node, operands), node.name);
}

}  // namespace keel
