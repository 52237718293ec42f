// A Keel backend that runs matrix products with OpenBLAS and declines everything else.
// docs/writing-a-backend.md walks through it.

#include <cblas.h>
#include <keel/backends/plugin.h>
#include <keel/device/host_storage.h>
#include <keel/tensor/dequantize.h>

#include <algorithm>
#include <limits>
#include <optional>

namespace blas {
namespace {

using keel::Graph;
using keel::Node;
using keel::Result;
using keel::Status;
using keel::Value;
using keel::backend::Region;

/// A weight that is not F32 is decoded this many rows at a time.
constexpr std::int64_t kPanelRows = 64;

/// The distance between rows, in values, if BLAS can take the value as a matrix: each row is contiguous,
/// the rows are evenly spaced, and every size fits BLAS's integers.
std::optional<blasint> row_stride(const Node& node) {
  const keel::Shape& shape = node.type.shape;
  const keel::Strides& strides = node.layout.strides;
  if (shape.row_size() > 1 && strides[shape.rank() - 1] != 1) return std::nullopt;
  std::int64_t stride = shape.row_size();
  std::int64_t rows = 1;
  for (int axis = shape.rank() - 2; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (rows == 1) stride = strides[axis];
    if (strides[axis] != stride * rows) return std::nullopt;
    rows *= shape[axis];
  }
  if (stride < shape.row_size() || std::max(stride, rows) > std::numeric_limits<blasint>::max()) {
    return std::nullopt;
  }
  return static_cast<blasint>(stride);
}

/// Parameters and views compute nothing, so every device takes them.
bool runs(const Graph& graph, const Node& node) {
  if (!keel::is_computation(node.op)) return true;
  return node.op == keel::Op::kMatMul && row_stride(graph[node.inputs[0]]) &&
         row_stride(graph[node.inputs[1]]);
}

/// The scratch memory of a graph: one decoded panel, then each product that is not an output.
struct Workspace {
  explicit Workspace(const Graph& graph) : offsets(graph.nodes().size()) {
    std::vector<bool> inner;
    for (const Node& node : graph.nodes()) {
      inner.push_back(node.op == keel::Op::kMatMul);
      if (node.op != keel::Op::kMatMul) continue;
      const keel::TensorType& weight = graph[node.inputs[1]].type;
      if (weight.dtype == keel::DType::kF32) continue;
      bytes = std::max(bytes, keel::bytes_of(keel::DType::kF32, kPanelRows * weight.shape.row_size()));
    }
    for (const Value output : graph.outputs()) inner[output.id] = false;
    for (std::size_t id = 0; id < inner.size(); ++id) {
      offsets[id] = bytes;
      // The sum saturates, and no device can allocate that much.
      if (inner[id]) bytes += std::min(graph.nodes()[id].type.bytes(), ~bytes);
    }
  }

  std::vector<std::size_t> offsets;  ///< By node.
  std::size_t bytes = 0;
};

class Program final : public keel::backend::Program {
 public:
  Program(Graph graph, std::span<const Region> parameters, std::span<const Region> outputs)
      : graph_(std::move(graph)), workspace_(graph_), bound_(graph_.nodes().size()) {
    for (std::size_t i = 0; i < parameters.size(); ++i) bound_[graph_.parameters()[i].id] = parameters[i];
    for (std::size_t i = 0; i < outputs.size(); ++i) bound_[graph_.outputs()[i].id] = outputs[i];
  }

  std::size_t workspace_bytes() const override { return workspace_.bytes; }

  Status run(Region workspace, std::span<const std::int64_t> live) const {
    for (const Value output : graph_.outputs()) KEEL_TRY(host_storage(bound_[output.id]).make_writable());
    for (const Node& node : graph_.nodes()) {
      if (node.op == keel::Op::kMatMul) multiply(node, workspace, live);
    }
    return {};
  }

 private:
  static std::byte* start_of(Region region) { return host_storage(region).data() + region.offset; }

  /// Where a value begins: its root owns the memory, and a view adds an offset.
  std::byte* address(const Node& node, Region workspace) const {
    const Value root = node.layout.root;
    const Region region = bound_[root.id];
    std::byte* start =
        region.storage != nullptr ? start_of(region) : start_of(workspace) + workspace_.offsets[root.id];
    return start + keel::bytes_of(node.type.dtype, node.layout.offset);
  }

  void multiply(const Node& product, Region workspace, std::span<const std::int64_t> live) const {
    const Node& x = graph_[product.inputs[0]];
    const Node& weight = graph_[product.inputs[1]];
    keel::Shape shape = x.type.shape;
    if (x.extent) shape[0] = live[x.extent.id];  // Later rows are neither read nor written.
    const auto m = static_cast<blasint>(shape.row_count());
    const auto n = static_cast<blasint>(weight.type.shape[0]);
    const auto k = static_cast<blasint>(shape.row_size());
    if (m == 0) return;

    const auto* in = reinterpret_cast<const float*>(address(x, workspace));
    auto* out = reinterpret_cast<float*>(address(product, workspace));
    const auto fill_columns = [&](std::int64_t first, std::int64_t count, const float* rows, blasint stride) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, static_cast<blasint>(count), k, 1, in,
                  row_stride(x).value(), rows, stride, 0, out + first, n);
    };

    const keel::DType dtype = weight.type.dtype;
    const std::byte* rows = address(weight, workspace);
    const blasint stride = row_stride(weight).value();
    if (dtype == keel::DType::kF32) return fill_columns(0, n, reinterpret_cast<const float*>(rows), stride);
    auto* panel = reinterpret_cast<float*>(start_of(workspace));
    for (std::int64_t first = 0; first < n; first += kPanelRows) {
      const std::int64_t count = std::min(kPanelRows, n - first);
      for (std::int64_t row = 0; row < count; ++row) {
        keel::dequantize(dtype, rows + keel::bytes_of(dtype, (first + row) * stride),
                         std::span(panel + row * k, k));
      }
      fill_columns(first, count, panel, k);
    }
  }

  Graph graph_;
  Workspace workspace_;
  std::vector<Region> bound_;  ///< By node; null for those in the workspace.
};

keel::DeviceInfo describe_device() {
  keel::DeviceInfo info = keel::backend::HostDevice::describe("blas", "Matrix products by OpenBLAS");
  info.properties = {{"core", openblas_get_corename()},
                     {"threads", std::to_string(openblas_get_num_threads())}};
  info.shares_host_memory = true;  // HostStorage sees to it.
  return info;
}

/// HostDevice supplies the transfers, and the queue that keeps them in order with the runs.
class Device final : public keel::backend::HostDevice {
 public:
  keel::DeviceInfo info() const override { return describe_device(); }

  Result<keel::Support> query(const Graph& graph) override {
    keel::Support support;
    for (const Node& node : graph.nodes()) support.runs.push_back(runs(graph, node));
    support.workspace_bytes = Workspace(graph).bytes;
    return support;
  }

  Result<std::unique_ptr<keel::backend::Storage>> allocate(const keel::StorageRequest& request) override {
    KEEL_ASSIGN(auto storage, keel::backend::HostStorage::create(request));
    return storage;
  }

  Result<std::unique_ptr<keel::backend::Program>> compile(const Graph& graph,
                                                          std::span<const Region> parameters,
                                                          std::span<const Region> outputs) override {
    return std::make_unique<Program>(graph, parameters, outputs);
  }

  Status run(keel::backend::Program& program, Region workspace, std::span<const std::int64_t> live) override {
    return static_cast<Program&>(program).run(workspace, live);
  }
};

class Driver final : public keel::backend::Driver {
 public:
  std::string_view name() const override { return "blas"; }

  Result<std::vector<keel::DeviceInfo>> list() const override { return std::vector{describe_device()}; }

  Result<std::unique_ptr<keel::backend::Device>> open(const keel::DeviceSpec& spec) const override {
    KEEL_TRY(keel::backend::check_sole_device(spec, {}));
    return std::make_unique<Device>();
  }
};

}  // namespace
}  // namespace blas

KEEL_PLUGIN(blas::Driver);
