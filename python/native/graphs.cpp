// Building graphs of fixed shapes, and running them.

#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "keel/graph/builder.h"
#include "shared_array.h"

namespace keel::python {
namespace {

using namespace nb::literals;
using Sizes = std::vector<std::int64_t>;

void refuse(const std::string& message) { checked(Status(StatusCode::kInvalidArgument, message)); }

struct OwnedValue {
  std::uint64_t builder;
  Value value;
  TensorType type;
};

/// Raises a failure at the op that caused it.
class EagerBuilder {
 public:
  template <class Append>
  OwnedValue append(const Append& op) {
    checked(ended_);
    const Value value = op(builder_);
    if (!value) finish({});
    return {serial_, value, builder_.type(value)};
  }

  Graph finish(std::span<const Value> outputs) {
    checked(ended_);
    Result<Graph> graph = builder_.build(outputs);
    ended_ = graph.ok() ? Status(StatusCode::kInvalidArgument, "the graph has been built") : graph.status();
    return checked(std::move(graph));
  }

  Value operator()(const OwnedValue& given) const {
    if (given.builder != serial_) refuse("the value belongs to another builder");
    return given.value;
  }
  float operator()(float setting) const { return setting; }
  std::int64_t operator()(std::int64_t setting) const { return setting; }
  int operator()(int setting) const { return setting; }

 private:
  static inline std::atomic<std::uint64_t> count;
  GraphBuilder builder_;
  Status ended_;
  std::uint64_t serial_ = count++;
};

template <class... Operands>
auto op_of(Value (GraphBuilder::*op)(Operands...) noexcept) {
  return [op](EagerBuilder& self,
              std::conditional_t<std::is_same_v<Operands, Value>, const OwnedValue&, Operands>... operands) {
    return self.append([&](GraphBuilder& builder) { return (builder.*op)(self(operands)...); });
  };
}

auto parameter_of(Op role) {
  return [role](EagerBuilder& self, const std::string& name, const Sizes& shape, const std::string& dtype) {
    const TensorType type{dtype_of(dtype), shape_of(shape)};
    return self.append([&](GraphBuilder& builder) {
      return role == Op::kInput ? builder.input(name, type) : builder.weight(name, type);
    });
  };
}

auto activation_of(Activation activation) {
  return [activation](EagerBuilder& self, const OwnedValue& x) {
    return self.append([&](GraphBuilder& builder) { return builder.activate(self(x), activation); });
  };
}

/// The arrays for the parameters of one role, in the graph's order.
std::vector<SharedArray> arguments_for(const Graph& graph, Op role, nb::handle given) {
  const std::string kind = role == Op::kInput ? "input" : "weight";
  std::vector<SharedArray> arrays;
  const auto rest = nb::cast<nb::dict>(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(given));
  for (const Value parameter : graph.parameters()) {
    const Node& node = graph[parameter];
    if (node.op != role) continue;
    const nb::str name = text_of(node.name);
    if (!rest.contains(name)) refuse("the " + kind + " " + node.name + " is missing");
    const TensorType type = arrays.emplace_back(array_of(rest.attr("pop")(name))).array.type();
    if (type != node.type)
      refuse("the " + kind + " " + node.name + " must be " + to_string(node.type) + ", not " +
             to_string(type));
  }
  for (const auto [name, value] : rest)
    refuse("the graph has no " + kind + " " + nb::cast<std::string>(name));
  return arrays;
}

class BoundProgram {
 public:
  BoundProgram(Graph graph, Device device) : graph_(std::move(graph)), device_(std::move(device)) {}

  Status compile(std::span<const SharedArray> weights) {
    KEEL_ASSIGN(const Support support, device_.query(graph_));
    KEEL_TRY(support.check_complete(graph_).within(device_.info().name));
    std::vector<Tensor> parameters;
    auto weight = weights.begin();
    for (const Value parameter : graph_.parameters()) {
      const Node& node = graph_[parameter];
      StorageRequest request{
          .type = node.type, .role = node.op, .uses = graph_.uses(parameter), .name = node.name};
      if (node.op == Op::kWeight) {
        KEEL_ASSIGN(request.contents, HostBuffer::allocate(node.type.bytes()));
        KEEL_TRY((weight++)->array.to_host({request.contents.mutable_data(), node.type.bytes()}));
      }
      KEEL_ASSIGN(parameters.emplace_back(), device_.allocate(request));
      if (node.op == Op::kInput) inputs_.emplace_back(device_, parameters.back());
    }
    for (const Value output : graph_.outputs()) {
      KEEL_ASSIGN(outputs_.emplace_back(), device_.allocate({.type = graph_[output].type}));
    }
    KEEL_ASSIGN(program_, device_.compile(graph_, parameters, outputs_));
    KEEL_ASSIGN(workspace_, device_.allocate_workspace(program_.workspace_bytes()));
    return {};
  }

  Result<std::vector<SharedArray>> run(std::span<const SharedArray> inputs) {
    const std::scoped_lock lock(turn_);
    for (std::size_t i = 0; i < inputs.size(); ++i) KEEL_TRY(inputs_[i].copy_from(inputs[i].array));
    KEEL_ASSIGN(Queue queue, device_.make_queue(QueueStart::kOnWait));
    KEEL_TRY(queue.run(program_, workspace_, {}).wait());
    std::vector<SharedArray> results;
    for (const Tensor& output : outputs_) {
      KEEL_ASSIGN(SharedArray result, SharedArray::copy_of({device_, output}, device_));
      results.push_back(std::move(result));
    }
    return results;
  }

  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  Device device_;
  std::vector<Array> inputs_;
  std::vector<Tensor> outputs_;
  Program program_;
  Tensor workspace_;
  std::mutex turn_;
};

void bind_builder(nb::module_& module) {
  using B = GraphBuilder;
  nb::class_<EagerBuilder>(module, "GraphBuilder")
      .def(nb::init<>())
      .def("input", parameter_of(Op::kInput), "name"_a, "shape"_a, "dtype"_a = "float32")
      .def("weight", parameter_of(Op::kWeight), "name"_a, "shape"_a, "dtype"_a = "float32")
      .def("reshape",
           [](EagerBuilder& self, const OwnedValue& x, const Sizes& shape) {
             return self.append([&](B& builder) { return builder.reshape(self(x), shape_of(shape)); });
           })
      .def("permute",
           [](EagerBuilder& self, const OwnedValue& x, const std::vector<int>& order) {
             return self.append([&](B& builder) { return builder.permute(self(x), order); });
           })
      .def("cast",
           [](EagerBuilder& self, const OwnedValue& x, const std::string& dtype) {
             return self.append([&](B& builder) { return builder.cast(self(x), dtype_of(dtype)); });
           })
      .def("slice", op_of(&B::slice), "x"_a, "axis"_a, "begin"_a, "size"_a)
      .def("add", op_of(&B::add))
      .def("mul", op_of(&B::mul))
      .def("div", op_of(&B::div))
      .def("maximum", op_of(&B::maximum))
      .def("scale", op_of(&B::scale))
      .def("silu", activation_of(Activation::kSilu))
      .def("gelu", activation_of(Activation::kGelu))
      .def("rms_norm", op_of(&B::rms_norm), "x"_a, "weight"_a, "epsilon"_a)
      .def("layer_norm", op_of(&B::layer_norm), "x"_a, "weight"_a, "bias"_a, "epsilon"_a)
      .def("softmax", op_of(&B::softmax))
      .def("top_k", op_of(&B::top_k), "x"_a, "k"_a)
      .def("matmul", op_of(&B::matmul))
      .def("gather_rows", op_of(&B::gather_rows))
      .def("attention", op_of<Value, Value, Value, Value, float>(&B::attention), "q"_a, "k"_a, "v"_a,
           "ranges"_a, "scale"_a)
      .def("build", [](EagerBuilder& self, const nb::args& given) {
        std::vector<Value> outputs;
        for (const nb::handle output : given) {
          if (!nb::isinstance<OwnedValue>(output)) throw nb::type_error("an output must be a Value");
          outputs.push_back(self(nb::cast<const OwnedValue&>(output)));
        }
        return self.finish(outputs);
      });
}

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::class_<OwnedValue>(module, "Value")
      .def_prop_ro("shape", [](const OwnedValue& self) { return tuple_of(self.type.shape); })
      .def_prop_ro("dtype", [](const OwnedValue& self) { return name_of(self.type.dtype); });

  nb::class_<BoundProgram>(module, "Program")
      .def("__call__", [](BoundProgram& self, const nb::kwargs& given) {
        const std::vector<SharedArray> inputs = arguments_for(self.graph(), Op::kInput, given);
        return nb::tuple(nb::cast(checked(without_gil([&] { return self.run(inputs); }))));
      });

  nb::class_<Graph>(module, "Graph")
      .def("__str__", [](const Graph& self) { return to_string(self); })
      .def(
          "compile",
          [](const Graph& self, const DeviceOrName& device, const nb::object& given) {
            const std::vector<SharedArray> weights = arguments_for(self, Op::kWeight, given);
            auto program = std::make_unique<BoundProgram>(self, device_of(device));
            checked(without_gil([&] { return program->compile(weights); }));
            return program.release();
          },
          "device"_a, "weights"_a = nb::tuple(), nb::rv_policy::take_ownership);
  bind_builder(module);
}

}  // namespace keel::python
