#include "conformance/echo.h"

#include "base/byte_order.h"
#include "plan/plan.h"
#include "tensor/codecs.h"

namespace keel::conformance {
namespace {

constexpr std::int64_t kWidth = Echo::kType.shape[1];

Result<Graph> echo_graph(Op op, DType weights) {
  GraphBuilder b;
  Value x = b.input("x", Echo::kType);
  const Value identity = op == Op::kMatMul ? b.weight("identity", {weights, {kWidth, kWidth}}) : Value();
  for (int step = 0; step < (identity ? 3 : 64); ++step) {
    if (identity) {
      x = b.matmul(x, identity);
    } else {
      x = op == Op::kScale ? b.scale(x, 1) : b.cast(x, DType::kF32);
    }
  }
  return b.build({x});
}

Result<Graph> choose_graph(Rig& rig) {
  Status declined;
  for (const auto& [op, weights] : {std::pair{Op::kMatMul, DType::kF32},
                                    {Op::kMatMul, DType::kF16},
                                    {Op::kMatMul, DType::kBF16},
                                    {Op::kScale, DType::kF32},
                                    {Op::kCast, DType::kF32}}) {
    KEEL_ASSIGN(Graph graph, echo_graph(op, weights));
    declined = rig.require(graph);
    if (declined.ok()) return graph;
    if (declined.code() != StatusCode::kUnsupported) break;
  }
  return declined;
}

Bytes identity_matrix(const TensorType& type) {
  std::vector<float> values(kWidth * kWidth);
  for (std::size_t i = 0; i < values.size(); i += kWidth + 1) values[i] = 1;
  Bytes bytes(type.bytes());
  quantize(type.dtype, values, bytes.data());
  return bytes;
}

}  // namespace

Result<Echo> Echo::create(Rig& rig) {
  const Device& device = rig.device();
  KEEL_ASSIGN(const Graph graph, choose_graph(rig));
  Echo echo;
  KEEL_ASSIGN(const HostBuffer first, pattern(0));
  KEEL_ASSIGN(echo.input, device.allocate({.type = kType, .contents = first}));
  KEEL_ASSIGN(echo.output, device.allocate({.type = kType}));
  std::vector<Tensor> parameters = {echo.input};
  for (const Value weight : graph.parameters().subspan(1)) {
    KEEL_ASSIGN(parameters.emplace_back(),
                upload(device, plan::storage_request(graph, weight), identity_matrix(graph[weight].type)));
  }
  KEEL_ASSIGN(echo.program, device.compile(graph, parameters, std::span(&echo.output, 1)));
  KEEL_ASSIGN(echo.workspace, device.allocate_workspace(echo.program.workspace_bytes()));
  return echo;
}

Result<HostBuffer> Echo::pattern(int number) {
  KEEL_ASSIGN(HostBuffer buffer, HostBuffer::allocate(kType.bytes()));
  for (int i = 0; i < kType.shape.element_count(); ++i)
    store(buffer.mutable_data() + i * sizeof(float), static_cast<float>(1 + (i + 5 * number) % 127));
  return buffer;
}

Status Echo::expect_pattern(std::span<const std::byte> actual, int number, std::string_view what) {
  KEEL_ASSIGN(const HostBuffer expected, pattern(number));
  return expect_bytes(actual, expected.bytes(), what);
}

}  // namespace keel::conformance
