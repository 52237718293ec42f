#include "backends/opencl/driver.h"

#include "backends/opencl/queue.h"
#include "base/errors.h"
#include "base/no_destructor.h"
#include "kernels/gpu/lowering.h"
#include "kernels/gpu/storage.h"

namespace keel::opencl {
namespace {

using backend::Region;
using gpu::buffer_bytes;

class Device final : public backend::Device {
 public:
  Device(DeviceInfo info, std::unique_ptr<Context> context, std::unique_ptr<Queue> uploads)
      : info_(std::move(info)), context_(std::move(context)), uploads_(std::move(uploads)) {}

  DeviceInfo info() const override { return info_; }

  Result<Support> query(const Graph& graph) override {
    KEEL_ASSIGN(gpu::LaunchList launch_list, gpu::make_launch_list(graph, gpu::planned_bindings(graph),
                                                                   context_->hardware.limits, gpu::lower));
    return Support{std::move(launch_list.runs), launch_list.workspace_bytes};
  }

  Result<std::size_t> storage_bytes(const StorageRequest& request) override { return buffer_bytes(request); }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    auto storage = std::make_unique<Storage>();
    storage->panels = gpu::panels_for(request);
    if (storage->panels) {
      KEEL_ASSIGN(storage->rearrange, context_->kernels.get(gpu::rearranging_kernel()));
    }
    KEEL_ASSIGN(storage->buffer, context_->make_buffer(buffer_bytes(request)));
    // This uses the buffer, so that a driver that allocates lazily has to do it now.
    const std::lock_guard lock(uploading_);
    KEEL_TRY(gpu::fill_storage(*uploads_, *storage, request,
                               [&] { return uploads_->clear(*storage, buffer_bytes(request)); }));
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    auto program = std::make_unique<Program>();
    std::vector<gpu::Binding> bindings;
    for (const std::span<const Region> regions : {parameters, outputs}) {
      for (const Region region : regions) {
        program->storages.push_back(&storage_of(region));
        bindings.push_back({region.offset, storage_of(region).panels});
      }
    }
    KEEL_ASSIGN(program->launch_list,
                gpu::make_launch_list(graph, bindings, context_->hardware.limits, gpu::lower));
    KEEL_TRY(Support{program->launch_list.runs}.check_complete(graph).within(
        "with tensors that were allocated for other uses"));
    for (const gpu::Launch& launch : program->launch_list.launches) {
      KEEL_ASSIGN(program->kernels.emplace_back(), context_->kernels.get(launch.variant));
    }
    return program;
  }

  Result<std::unique_ptr<backend::Queue>> make_queue() override {
    KEEL_ASSIGN(std::unique_ptr<Queue> queue, Queue::create(*context_));
    return queue;
  }

 private:
  DeviceInfo info_;
  std::unique_ptr<Context> context_;
  std::mutex uploading_;
  std::unique_ptr<Queue> uploads_;
};

Result<std::unique_ptr<Context>> open_context(Hardware hardware) {
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(hardware.platform), 0};
  cl_int code = CL_SUCCESS;
  ContextHandle handle(api().clCreateContext(properties.data(), 1, &hardware.id, nullptr, nullptr, &code));
  KEEL_TRY(check(code, "open the device"));
  return std::make_unique<Context>(std::move(hardware), std::move(handle));
}

class Driver final : public backend::Driver {
 public:
  std::string_view name() const override { return "opencl"; }
  bool may_have_automatic_devices() const override { return may_have_accelerators(); }

  Result<std::vector<DeviceInfo>> list() const override {
    KEEL_ASSIGN(const std::vector<Hardware> all, find_hardware());
    std::vector<DeviceInfo> devices;
    devices.reserve(all.size());
    for (const Hardware& hardware : all) devices.push_back(describe(hardware, devices.size()));
    return devices;
  }

  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override {
    KEEL_ASSIGN(std::vector<Hardware> all, find_hardware());
    const auto index = static_cast<std::size_t>(spec.index);
    if (index >= all.size()) {
      return error(StatusCode::kNotFound, "there is no device {}; the highest index is {}", spec.index,
                   all.size() - 1);
    }
    KEEL_TRY(apply_options(spec, all[index]));
    DeviceInfo info = describe(all[index], index);
    KEEL_ASSIGN(std::unique_ptr<Context> context, open_context(std::move(all[index])));
    KEEL_ASSIGN(std::unique_ptr<Queue> uploads, Queue::create(*context));
    return std::make_unique<Device>(std::move(info), std::move(context), std::move(uploads));
  }
};

}  // namespace

const backend::Driver& driver() {
  static const NoDestructor<const Driver> instance;
  return *instance;
}

}  // namespace keel::opencl
