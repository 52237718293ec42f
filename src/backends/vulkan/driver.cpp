#include "backends/vulkan/driver.h"

#include "backends/vulkan/queue.h"
#include "base/checked.h"
#include "base/no_destructor.h"
#include "base/strings.h"
#include "kernels/gpu/panels.h"
#include "kernels/gpu/storage.h"

namespace keel::vulkan {
namespace {

using backend::Region;

class Device final : public backend::Device {
 public:
  static Result<std::unique_ptr<backend::Device>> open(Hardware hardware, std::size_t index) {
    auto device = std::make_unique<Device>();
    KEEL_ASSIGN(device->context_, Context::open(std::move(hardware)));
    KEEL_ASSIGN(device->pipelines_, Pipelines::create(*device->context_));
    KEEL_ASSIGN(device->uploads_, Queue::create(*device->pipelines_));
    device->info_ = describe(device->context_->hardware, index);
    return device;
  }

  DeviceInfo info() const override { return info_; }
  Status ping() override { return context_->health(); }

  Result<Support> query(const Graph& graph) override {
    KEEL_ASSIGN(const gpu::LaunchList launch_list,
                make_launch_list(graph, gpu::planned_bindings(graph), context_->hardware.abilities));
    return Support{launch_list.runs, Program::workspace_bytes(launch_list)};
  }

  Result<std::size_t> storage_bytes(const StorageRequest& request) override {
    return round_up(gpu::buffer_bytes(request), Buffer::kAlignment);
  }

  Result<std::unique_ptr<backend::Storage>> allocate(const StorageRequest& request) override {
    const std::size_t bytes = gpu::buffer_bytes(request);
    if (const std::size_t most = context_->hardware.abilities.limits.allocation_bytes;
        bytes > most + gpu::kFaultRoom) {
      return error(StatusCode::kOutOfMemory,
                   "out of memory: {} are needed at once, and the device's largest allocation is {}",
                   format_bytes(bytes), format_bytes(most));
    }
    auto storage = std::make_unique<Storage>();
    storage->panels = gpu::panels_for(request);
    if (storage->panels) {
      KEEL_ASSIGN(storage->rearrange, pipelines_->get(gpu::rearranging_kernel()));
    }
    KEEL_ASSIGN(storage->buffer, Buffer::create(*context_, bytes, Buffer::Kind::kOnDevice));
    const std::lock_guard lock(uploading_);
    KEEL_TRY(gpu::fill_storage(*uploads_, *storage, request, [&] { return uploads_->clear(*storage); }));
    return storage;
  }

  Result<std::unique_ptr<backend::Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                    std::span<const Region> outputs) override {
    KEEL_ASSIGN(std::unique_ptr<Program> program, Program::compile(*pipelines_, graph, parameters, outputs));
    return program;
  }

  Result<std::unique_ptr<backend::Queue>> make_queue() override {
    KEEL_ASSIGN(std::unique_ptr<Queue> queue, Queue::create(*pipelines_));
    return queue;
  }

 private:
  DeviceInfo info_;
  std::unique_ptr<Context> context_;
  std::unique_ptr<Pipelines> pipelines_;
  std::mutex uploading_;
  std::unique_ptr<Queue> uploads_;
};

class Driver final : public backend::Driver {
 public:
  std::string_view name() const override { return "vulkan"; }
  bool may_have_automatic_devices() const override { return may_have_gpus(); }

  Result<std::vector<DeviceInfo>> list() const override {
    KEEL_ASSIGN(const std::vector<Hardware> all, find_hardware());
    std::vector<DeviceInfo> devices;
    devices.reserve(all.size());
    for (const Hardware& hardware : all) devices.push_back(describe(hardware, devices.size()));
    return devices;
  }

  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& spec) const override {
    KEEL_ASSIGN(std::vector<Hardware> all, find_hardware());
    if (spec.index >= std::ssize(all))
      return error(StatusCode::kNotFound, "there is no device {}; the highest index is {}", spec.index,
                   all.size() - 1);
    KEEL_TRY(apply_options(spec, all[spec.index]));
    return Device::open(std::move(all[spec.index]), spec.index);
  }
};

}  // namespace

const backend::Driver& driver() {
  static const NoDestructor<const Driver> instance;
  return *instance;
}

}  // namespace keel::vulkan
