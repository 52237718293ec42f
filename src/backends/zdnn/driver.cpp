#include "backends/zdnn/driver.h"

#include <utility>

#include "backends/zdnn/program.h"
#include "base/errors.h"
#include "keel/base/log.h"

namespace keel::zdnn {
namespace {

DeviceInfo describe_accelerator(const Api& api) {
  DeviceInfo info = backend::HostDevice::describe("zdnn", "IBM Z Integrated Accelerator for AI");
  info.properties = {{"library", api.version},
                     {"largest_matrix", fmt::format("{}x{}", api.limits.rows, api.limits.columns)},
                     {"matmul_bits", "10"},
                     {"deterministic", "no"}};
  info.shares_host_memory = true;
  return info;
}

class Device final : public backend::HostDevice {
 public:
  explicit Device(Api api) : api_(std::move(api)), biases_(api_) {}

  DeviceInfo info() const override { return describe_accelerator(api_); }
  Result<Support> query(const Graph& graph) override { return support_for(graph, api_.limits); }

  Result<std::size_t> storage_bytes(const StorageRequest& request) override {
    return Weight::suits(request) ? Weight::bytes(api_.limits, request) : request.type.bytes();
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    std::unique_ptr<backend::Storage> storage;
    if (Weight::suits(request)) {
      KEEL_ASSIGN(storage, Weight::create(api_, request));
    } else {
      KEEL_ASSIGN(storage, backend::HostStorage::create(request));
    }
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph,
                                                    std::span<const backend::Region> parameters,
                                                    std::span<const backend::Region> outputs) override {
    KEEL_ASSIGN(auto program, Program::create(api_, biases_, graph, parameters, outputs));
    return program;
  }

  Status run(backend::Program& program, backend::Region workspace,
             std::span<const std::int64_t> live) override {
    auto& own = static_cast<Program&>(program);
    KEEL_TRY(own.run(workspace, live));
    if (own.redid_on_host() && !std::exchange(has_warned_, true)) {
      log_message(
          LogLevel::kWarning,
          "zdnn: some values are outside the accelerator's range, so the CPU multiplies them, slowly");
    }
    return {};
  }

 private:
  Api api_;
  ZeroBiases biases_;
  bool has_warned_ = false;
};

}  // namespace

Result<std::vector<DeviceInfo>> Driver::list() const {
  KEEL_ASSIGN(const Api api, Api::load(library_));
  return std::vector{describe_accelerator(api)};
}

Result<std::unique_ptr<backend::Device>> Driver::open(const DeviceSpec& spec) const {
  KEEL_TRY(backend::check_sole_device(spec, {}));
  KEEL_ASSIGN(Api api, Api::load(library_));
  return std::make_unique<Device>(std::move(api));
}

}  // namespace keel::zdnn
