// Usage: two_devices [DEVICE DEVICE]
// Builds one graph, and runs it on a device and then on another, which takes the first one's result.

#include <keel/backends/devices.h>
#include <keel/device/array.h>
#include <keel/graph/builder.h>

#include <array>
#include <iostream>

namespace {

using Floats = std::array<float, 4>;
constexpr keel::TensorType kMatrix{keel::DType::kF32, {2, 2}};

/// x times the transpose of w, plus x.
keel::Result<keel::Graph> build_graph() {
  keel::GraphBuilder builder;
  const keel::Value x = builder.input("x", kMatrix);
  const keel::Value w = builder.weight("w", kMatrix);
  return builder.build({builder.add(builder.matmul(x, w), x)});
}

keel::Result<keel::Array> run_on(const keel::Device& device, const keel::Graph& graph,
                                 const keel::Array& input) {
  // The device may lay a weight out for the ops that use it.
  constexpr Floats kWeight = {0, 1, 2, 0};
  keel::StorageRequest request{
      .type = kMatrix, .role = keel::Op::kWeight, .uses = graph.uses(graph.parameters()[1])};
  KEEL_ASSIGN(request.contents, keel::HostBuffer::copy_of(std::as_bytes(std::span(kWeight))));
  KEEL_ASSIGN(const keel::Tensor w, device.allocate(request));
  KEEL_ASSIGN(const keel::Array x, input.copy_to(device));
  KEEL_ASSIGN(keel::Array y, keel::Array::zeros(device, kMatrix));

  KEEL_ASSIGN(const keel::Program program,
              device.compile(graph, std::array{x.tensor(), w}, std::array{y.tensor()}));
  KEEL_ASSIGN(const keel::Tensor workspace, device.allocate_workspace(program.workspace_bytes()));
  KEEL_ASSIGN(keel::Queue queue, device.make_queue());
  KEEL_TRY(queue.run(program, workspace, {}).wait());
  return y;
}

keel::Status run(const char* first_name, const char* second_name) {
  KEEL_ASSIGN(const keel::Device first, keel::open_device(first_name));
  KEEL_ASSIGN(const keel::Device second, keel::open_device(second_name));
  KEEL_ASSIGN(const keel::Graph graph, build_graph());
  Floats values = {1, 2, 3, 4};
  KEEL_ASSIGN(keel::Array array, keel::Array::from_host(first, kMatrix, std::as_bytes(std::span(values))));
  KEEL_ASSIGN(array, run_on(first, graph, array));
  KEEL_ASSIGN(array, run_on(second, graph, array));
  KEEL_TRY(array.to_host(std::as_writable_bytes(std::span(values))));
  for (const float value : values) std::cout << value << '\n';
  return {};
}

}  // namespace

int main(int count, char** arguments) {
  const keel::Status status = count == 3 ? run(arguments[1], arguments[2]) : run("cpu", "reference");
  if (!status.ok()) std::cerr << "error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
