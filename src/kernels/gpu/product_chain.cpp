#include "kernels/gpu/product_chain.h"

#include <utility>

#include "kernels/gpu/walk.h"

namespace keel::gpu {
namespace {

/// Each expert's bias is a row that `gather_within` takes from a table.
void take_expert_bias(Walk& walk, const ProductChain& chain, Product& product) {
  const Node* gather = walk.peek(Op::kGatherWithin);
  if (gather == nullptr || gather->inputs[1] != chain.choices) return;
  const Node& table = walk[gather->inputs[0]];
  const TensorType wanted{DType::kF32, {1, walk[product.matrix].type.shape[0], product.rows}};
  if (table.type != wanted || table.extent || !walk.is_outside(gather->inputs[0])) return;
  Walk ahead = walk;
  const Value gathered = ahead.take();
  if (!ahead.used_once(gathered) || ahead.peek_partner(Op::kAdd, product.result) != gathered) return;
  product.bias = gather->inputs[0];
  product.result = ahead.take();
  walk = ahead;
}

void take_bias(Walk& walk, const ProductChain& chain, Product& product) {
  if (product.bias) return;
  if (chain.op == Op::kMatMul) product.bias = walk.take_partner(Op::kAdd, product.result, {product.rows});
  if (chain.op == Op::kExpertMatMul) take_expert_bias(walk, chain, product);
}

/// Returns whether there was a factor or a residual.
bool take_tail(Walk& walk, ProductChain& chain) {
  Value& result = chain.products.front().result;
  const Value before = result;
  if (const Node* scale = walk.peek_user(Op::kScale, result)) {
    chain.factor = scale->attributes.scale;
    result = walk.take();
  }
  chain.residual = walk.take_partner(Op::kAdd, result, walk[result].type.shape, walk[result].extent);
  return result != before;
}

const Node* peek_gate(const Walk& walk) {
  const Node* gated = walk.peek(Op::kGated);
  return gated != nullptr ? gated : walk.peek(Op::kClampedGated);
}

void take_gate_of_two(Walk& walk, ProductChain& chain, const Node& gated) {
  const auto row_in_panel = [&](Value matrix) {
    return walk.builder().stored_panels(matrix).value_or(Operand()).view.first_row % kPanelRows;
  };
  Product& gate = chain.products[0];
  Product& up = chain.products[1];
  if (gated.inputs[0] == up.result) std::swap(gate, up);
  if (gated.inputs[0] == gate.result && gated.inputs[1] == up.result && walk.used_once(gate.result) &&
      walk.used_once(up.result) && walk[gate.matrix].type == walk[up.matrix].type &&
      row_in_panel(gate.matrix) == row_in_panel(up.matrix))
    chain.gate = gate.result = up.result = walk.take();
}

/// The first half of one product gates the second.
void take_gate_of_halves(Walk& walk, ProductChain& chain, const Node& gated) {
  const Product whole = chain.products[0];
  const std::int64_t half = whole.rows / 2;
  const auto is_half = [&](Value value, std::int64_t begin) {
    const Node& node = walk[value];
    return node.op == Op::kSlice && node.inputs[0] == whole.result && node.attributes.begin == begin &&
           node.attributes.axis == node.type.shape.rank() - 1 && node.type.shape.row_size() == half;
  };
  if (whole.bias || half % kPanelRows != 0 || walk.builder().uses(whole.result) != 2 ||
      !is_half(gated.inputs[0], 0) || !is_half(gated.inputs[1], half))
    return;
  chain.gate = walk.take();
  chain.products = {{whole.matrix, {}, chain.gate, 0, half}, {whole.matrix, {}, chain.gate, half, half}};
}

}  // namespace

std::optional<ProductChain> find_products(const LaunchListBuilder& builder, const ProductFusion& fusion) {
  Walk walk(builder);
  const Node& first = walk[builder.current()];
  ProductChain chain{.x = first.inputs[0]};
  if (first.op == Op::kExpertMatMul || first.op == Op::kHeadMatMul) chain.op = first.op;
  if (first.op == Op::kExpertMatMul) chain.choices = first.inputs[2];
  if (fusion.norm && walk.peek(Op::kRmsNorm) != nullptr) chain.norm = walk.take();

  bool has_tail = false;
  while (chain.products.size() < fusion.matrices && !has_tail) {
    const Node* node = walk.peek(chain.op);
    if (node == nullptr || node->inputs[0] != (chain.norm ? chain.norm : chain.x) ||
        !walk.is_outside(node->inputs[1]))
      break;
    if (chain.choices && (node->inputs[2] != chain.choices ||
                          walk[node->inputs[1]].type.shape[0] != walk[first.inputs[1]].type.shape[0]))
      break;
    chain.products.push_back(
        {.matrix = node->inputs[1], .result = walk.take(), .rows = node->type.shape.row_size()});
    take_bias(walk, chain, chain.products.back());
    has_tail = chain.products.size() == 1 && take_tail(walk, chain);
  }
  if (chain.products.empty() || (chain.norm && builder.uses(chain.norm) != std::ssize(chain.products)))
    return std::nullopt;
  if (!has_tail) {
    for (Product& product : chain.products) take_bias(walk, chain, product);
    const Node* gated = peek_gate(walk);
    if (gated != nullptr && chain.products.size() == 2) take_gate_of_two(walk, chain, *gated);
    if (gated != nullptr && chain.products.size() == 1) take_gate_of_halves(walk, chain, *gated);
  }
  chain.last = walk.last();
  return chain;
}

}  // namespace keel::gpu
