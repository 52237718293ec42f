#include "kernels/cuda/chains.h"

#include <utility>

#include "kernels/cuda/parameters.h"

namespace keel::cuda {

/// Goes through the computations from the current one on.
class ChainFinder::Walk {
 public:
  Walk(const gpu::LaunchListBuilder& builder, const std::vector<int>& uses)
      : builder_(builder), graph_(builder.graph()), uses_(uses), next_(builder.current()) {}

  /// The next node, if it has this op.
  const Node* peek(Op op) const {
    if (next_.id == std::ssize(graph_.nodes())) return nullptr;
    return graph_[next_].op == op && builder_.can_address(next_) ? &graph_[next_] : nullptr;
  }
  Value take() {
    last_ = next_;
    for (++next_.id; next_.id < std::ssize(graph_.nodes()) && !is_computation(graph_[next_].op);) ++next_.id;
    return last_;
  }
  Value last() const { return last_; }

  bool used_once(Value value) const { return uses_[value.id] == 1; }
  /// Whether the value exists before the chain.
  bool is_outside(Value value) const {
    const Value root = graph_[value].layout.root;
    return is_parameter(graph_[root].op) || root.id < builder_.current().id;
  }

  /// If the next node adds an outside value of this shape and extent to `sum`, takes it and returns that.
  Value take_addend(Value& sum, const Shape& shape, Extent extent) {
    const Node* add = peek(Op::kAdd);
    if (add == nullptr || !used_once(sum) || add->type != graph_[sum].type ||
        add->extent != graph_[sum].extent)
      return {};
    for (const int own : {0, 1}) {
      const Value other = add->inputs[1 - own];
      if (add->inputs[own] != sum || !is_outside(other) || graph_[other].type.shape != shape ||
          graph_[other].extent != extent)
        continue;
      sum = take();
      return other;
    }
    return {};
  }

  /// Returns whether there was a factor or a residual.
  bool take_tail(ProductChain& chain) {
    Value& result = chain.products.front().result;
    const Value before = result;
    if (const Node* scale = peek(Op::kScale);
        scale != nullptr && scale->inputs[0] == result && used_once(result)) {
      chain.factor = scale->attributes.scale;
      result = take();
    }
    chain.residual = take_addend(result, graph_[result].type.shape, graph_[result].extent);
    return result != before;
  }

  void take_gate(ProductChain& chain) {
    const Node* gated = peek(Op::kGated);
    if (gated == nullptr || chain.products.size() != 2) return;
    Product& gate = chain.products[0];
    Product& up = chain.products[1];
    if (gated->inputs[0] == up.result) std::swap(gate, up);
    if (gated->inputs[0] == gate.result && gated->inputs[1] == up.result && used_once(gate.result) &&
        used_once(up.result) && graph_[gate.matrix].type == graph_[up.matrix].type &&
        row_in_panel(gate.matrix) == row_in_panel(up.matrix))
      chain.gate = gate.result = up.result = take();
  }

 private:
  U32 row_in_panel(Value matrix) const {
    return builder_.stored_panels(matrix).value_or(gpu::Operand()).view.first_row % gpu::kPanelRows;
  }

  const gpu::LaunchListBuilder& builder_;
  const Graph& graph_;
  const std::vector<int>& uses_;
  Value next_;
  Value last_;
};

ChainFinder::ChainFinder(const Graph& graph) : uses_(graph.nodes().size()) {
  for (const Value output : graph.outputs()) ++uses_[output.id];
  for (const Node& node : graph.nodes()) {
    if (!is_computation(node.op)) continue;
    for (const Value input : node.inputs) ++uses_[graph[input].layout.root.id];
  }
}

std::optional<ProductChain> ChainFinder::products(const gpu::LaunchListBuilder& builder) const {
  const Graph& graph = builder.graph();
  Walk walk(builder, uses_);
  ProductChain chain{graph[builder.current()].inputs[0]};
  if (walk.peek(Op::kRmsNorm) != nullptr) chain.norm = walk.take();
  while (chain.products.size() < kMostMatrices) {
    const Node* matmul = walk.peek(Op::kMatMul);
    if (matmul == nullptr || matmul->inputs[0] != (chain.norm ? chain.norm : chain.x) ||
        !walk.is_outside(matmul->inputs[1]))
      break;
    Product& product =
        chain.products.emplace_back(Product{.matrix = matmul->inputs[1], .result = walk.take()});
    product.bias = walk.take_addend(product.result, {matmul->type.shape.row_size()}, {});
    if (chain.products.size() == 1 && walk.take_tail(chain)) break;
  }
  if (chain.products.empty() || (chain.norm && uses_[chain.norm.id] != std::ssize(chain.products)))
    return std::nullopt;
  walk.take_gate(chain);
  chain.last = walk.last();
  return chain;
}

std::optional<StoreChain> ChainFinder::stores(const gpu::LaunchListBuilder& builder) const {
  const Graph& graph = builder.graph();
  Walk walk(builder, uses_);
  StoreChain chain;
  for (const auto& [value, op] : {std::pair{&chain.queries, Op::kRope},
                                  {&chain.keys, Op::kRope},
                                  {&chain.key_store, Op::kScatterRows},
                                  {&chain.value_store, Op::kScatterRows}}) {
    if (walk.peek(op) == nullptr) return std::nullopt;
    *value = walk.take();
  }
  const Node& queries = graph[chain.queries];
  const Node& keys = graph[chain.keys];
  const Node& key_store = graph[chain.key_store];
  const Node& value_store = graph[chain.value_store];
  const bool rotate_alike = queries.attributes == keys.attributes && queries.inputs[1] == keys.inputs[1] &&
                            queries.inputs[2] == keys.inputs[2] && queries.extent == keys.extent &&
                            queries.type.shape[2] == keys.type.shape[2] && keys.type.shape[2] % 2 == 0;
  const bool store_alike = key_store.inputs[1] == value_store.inputs[1] &&
                           key_store.type.shape == value_store.type.shape &&
                           key_store.layout.root != value_store.layout.root &&
                           !is_quantized(key_store.type.dtype) && !is_quantized(value_store.type.dtype);
  if (!rotate_alike || !store_alike || key_store.inputs[2] != chain.keys || !walk.used_once(chain.keys))
    return std::nullopt;
  for (const Value read : {queries.inputs[0], keys.inputs[0], keys.inputs[2], value_store.inputs[2]}) {
    if (!walk.is_outside(read) || graph[graph[read].layout.root].op == Op::kState) return std::nullopt;
  }
  return chain;
}

}  // namespace keel::cuda
