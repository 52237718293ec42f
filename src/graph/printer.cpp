#include <fmt/core.h>

#include "base/strings.h"
#include "graph/op_table.h"

namespace keel {
namespace {

std::vector<std::string> references(std::span<const Value> values) {
  std::vector<std::string> names;
  for (const Value value : values) names.push_back(fmt::format("%{}", value.id));
  return names;
}

std::string print(const AttributeDef& attribute, const Attributes& attributes) {
  const AttributeValue value = attribute.get(attributes);
  if (const auto* number = std::get_if<float>(&value)) return fmt::format("{}={}", attribute.name, *number);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    return attribute.choices.empty() ? fmt::format("{}={}", attribute.name, *integer)
                                     : std::string(attribute.choices[static_cast<std::size_t>(*integer)]);
  }
  std::string text = fmt::format("{}=", attribute.name);
  for (const std::int32_t axis : std::get<AxisList>(value)) text += std::to_string(axis);
  return text;
}

}  // namespace

std::string_view to_string(Op op) noexcept {
  return static_cast<std::size_t>(op) < all_ops().size() ? op_def(op).name : "unknown";
}

std::string to_string(const Graph& graph, Value value) {
  const Node& node = graph[value];
  std::vector<std::string> arguments = references(node.inputs);
  for (const AttributeDef& attribute : op_def(node.op).attributes)
    arguments.push_back(print(attribute, node.attributes));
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
