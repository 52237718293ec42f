#include <fmt/core.h>

#include "base/strings.h"
#include "keel/graph/graph.h"

namespace keel {
namespace {

std::vector<std::string> references(std::span<const Value> values) {
  std::vector<std::string> names;
  for (const Value value : values) names.push_back(fmt::format("%{}", value.id));
  return names;
}

std::string settings(const Node& node) {
  const Attributes& attributes = node.attributes;
  switch (node.op) {
    case Op::kSlice: return fmt::format("axis={}, begin={}", attributes.axis, attributes.begin);
    case Op::kPermute: {
      std::string order = "order=";
      for (int axis = 0; axis < node.type.shape.rank(); ++axis)
        order += std::to_string(attributes.order[axis]);
      return order;
    }
    case Op::kScale:
    case Op::kAttention: return fmt::format("scale={}", attributes.scale);
    case Op::kActivate:
    case Op::kGated: return attributes.activation == Activation::kSilu ? "silu" : "gelu";
    case Op::kSoftCap: return fmt::format("limit={}", attributes.limit);
    case Op::kClampedGated: return fmt::format("scale={}, limit={}", attributes.scale, attributes.limit);
    case Op::kRmsNorm:
    case Op::kLayerNorm: return fmt::format("epsilon={}", attributes.epsilon);
    case Op::kRope:
      return fmt::format("{}, scale={}", attributes.pairing == RopePairing::kAdjacent ? "adjacent" : "halves",
                         attributes.scale);
    default: return {};
  }
}

}  // namespace

std::string to_string(const Graph& graph, Value value) {
  const Node& node = graph[value];
  std::vector<std::string> arguments = references(node.inputs);
  if (std::string text = settings(node); !text.empty()) arguments.push_back(std::move(text));
  std::string type = to_string(node.type);
  if (node.extent) type.insert(type.find('[') + 1, fmt::format("e{}<=", node.extent.id));
  return fmt::format("%{} = {}({}) : {}{}{}", value.id, to_string(node.op), join(arguments, ", "), type,
                     node.name.empty() ? "" : " ", node.name);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (Value value{0}; static_cast<std::size_t>(value.id) < graph.nodes().size(); ++value.id) {
    text += to_string(graph, value) + "\n";
  }
  return text + "return " + join(references(graph.outputs()), ", ") + "\n";
}

}  // namespace keel
