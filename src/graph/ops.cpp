#include <algorithm>

#include "keel/graph/builder.h"

namespace keel {

std::string_view to_string(Op op) noexcept {
  switch (op) {
    case Op::kInput: return "input";
    case Op::kWeight: return "weight";
    case Op::kState: return "state";
    case Op::kReshape: return "reshape";
    case Op::kSlice: return "slice";
    case Op::kPermute: return "permute";
    case Op::kCast: return "cast";
    case Op::kAdd: return "add";
    case Op::kMul: return "mul";
    case Op::kScale: return "scale";
    case Op::kActivate: return "activate";
    case Op::kGated: return "gated";
    case Op::kRmsNorm: return "rms_norm";
    case Op::kLayerNorm: return "layer_norm";
    case Op::kMatMul: return "matmul";
    case Op::kGatherRows: return "gather_rows";
    case Op::kScatterRows: return "scatter_rows";
    case Op::kRope: return "rope";
    case Op::kAttention: return "attention";
    case Op::kDiv: return "div";
    case Op::kMaximum: return "maximum";
    case Op::kSoftmax: return "softmax";
    case Op::kTopK: return "top_k";
    case Op::kGatherWithin: return "gather_within";
    case Op::kExpertMatMul: return "expert_matmul";
    case Op::kWeightedSum: return "weighted_sum";
    case Op::kSoftCap: return "soft_cap";
    case Op::kClampedGated: return "clamped_gated";
  }
  return "unknown";
}

Value GraphBuilder::input(std::string_view name, const TensorType& type, Extent extent) noexcept {
  return declare(Op::kInput, name, type, extent);
}

Value GraphBuilder::weight(std::string_view name, const TensorType& type) noexcept {
  return declare(Op::kWeight, name, type, {});
}

Value GraphBuilder::state(std::string_view name, const TensorType& type) noexcept {
  return declare(Op::kState, name, type, {});
}

Value GraphBuilder::reshape(Value x, const Shape& shape) noexcept {
  return append(Op::kReshape, {x}, {}, {.shape = shape});
}

Value GraphBuilder::slice(Value x, int axis, std::int64_t begin, std::int64_t size) noexcept {
  return append(Op::kSlice, {x}, {.axis = axis, .begin = begin}, {.shape = {size}});
}

Value GraphBuilder::permute(Value x, std::span<const int> order) noexcept {
  Attributes attributes;
  attributes.order.fill(-1);  // Refused, if the order has the wrong length.
  if (order.size() == static_cast<std::size_t>(type(x).shape.rank())) {
    std::copy(order.begin(), order.end(), attributes.order.begin());
  }
  return append(Op::kPermute, {x}, attributes);
}

Value GraphBuilder::cast(Value x, DType dtype) noexcept {
  return append(Op::kCast, {x}, {}, {.dtype = dtype});
}

Value GraphBuilder::add(Value a, Value b) noexcept { return append(Op::kAdd, {a, b}); }

Value GraphBuilder::mul(Value a, Value b) noexcept { return append(Op::kMul, {a, b}); }

Value GraphBuilder::div(Value a, Value b) noexcept { return append(Op::kDiv, {a, b}); }

Value GraphBuilder::maximum(Value a, Value b) noexcept { return append(Op::kMaximum, {a, b}); }

Value GraphBuilder::scale(Value x, float factor) noexcept {
  return append(Op::kScale, {x}, {.scale = factor});
}

Value GraphBuilder::activate(Value x, Activation activation) noexcept {
  return append(Op::kActivate, {x}, {.activation = activation});
}

Value GraphBuilder::gated(Value gate, Value up, Activation activation) noexcept {
  return append(Op::kGated, {gate, up}, {.activation = activation});
}

Value GraphBuilder::clamped_gated(Value gate, Value up, float scale, float limit) noexcept {
  return append(Op::kClampedGated, {gate, up}, {.scale = scale, .limit = limit});
}

Value GraphBuilder::soft_cap(Value x, float limit) noexcept {
  return append(Op::kSoftCap, {x}, {.limit = limit});
}

Value GraphBuilder::rms_norm(Value x, Value weight, float epsilon) noexcept {
  return append(Op::kRmsNorm, {x, weight}, {.epsilon = epsilon});
}

Value GraphBuilder::layer_norm(Value x, Value weight, Value bias, float epsilon) noexcept {
  return append(Op::kLayerNorm, {x, weight, bias}, {.epsilon = epsilon});
}

Value GraphBuilder::softmax(Value x) noexcept { return append(Op::kSoftmax, {x}); }

Value GraphBuilder::top_k(Value x, std::int64_t k) noexcept {
  return append(Op::kTopK, {x}, {}, {.shape = {k}});
}

Value GraphBuilder::expert_matmul(Value x, Value weights, Value experts) noexcept {
  return append(Op::kExpertMatMul, {x, weights, experts});
}

Value GraphBuilder::weighted_sum(Value x, Value routing_weights) noexcept {
  return append(Op::kWeightedSum, {x, routing_weights});
}

Value GraphBuilder::gather_within(Value tables, Value indices) noexcept {
  return append(Op::kGatherWithin, {tables, indices});
}

Value GraphBuilder::matmul(Value x, Value weight) noexcept { return append(Op::kMatMul, {x, weight}); }

Value GraphBuilder::gather_rows(Value table, Value indices) noexcept {
  return append(Op::kGatherRows, {table, indices});
}

Value GraphBuilder::scatter_rows(Value state, Value indices, Value rows) noexcept {
  return append(Op::kScatterRows, {state, indices, rows});
}

Value GraphBuilder::rope(Value x, Value positions, Value frequencies, RopePairing pairing,
                         float scale) noexcept {
  return append(Op::kRope, {x, positions, frequencies}, {.scale = scale, .pairing = pairing});
}

Value GraphBuilder::attention(Value q, Value k, Value v, Value ranges, float scale) noexcept {
  return append(Op::kAttention, {q, k, v, ranges}, {.scale = scale});
}

Value GraphBuilder::attention(Value q, Value k, Value v, Value ranges, Value sinks, float scale) noexcept {
  return append(Op::kAttention, {q, k, v, ranges, sinks}, {.scale = scale});
}

}  // namespace keel
