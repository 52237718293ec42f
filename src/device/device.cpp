#include "keel/device/device.h"

#include <limits>

#include "base/checked.h"
#include "base/errors.h"
#include "device/command_stream.h"
#include "device/state.h"

namespace keel {
namespace {

using detail::not_null;
using detail::on_device;

Status check_request(const StorageRequest& request, const DeviceInfo& device) {
  KEEL_TRY(request.type.validate().within(request.name.empty() ? "a tensor" : request.name));
  if (!is_parameter(request.role)) {
    return error(StatusCode::kInvalidArgument, "a storage's role is input, weight or state");
  }
  if (!request.on_demand) return {};
  if (!device.reads_on_demand) return {StatusCode::kUnsupported, "it cannot read weights on demand"};
  if (request.role == Op::kWeight && request.reread && request.contents.size() == 0 &&
      request.on_demand->kept_matrices >= 0)
    return {};
  return {kInvalid, "only a weight that can be read again, and has no contents, can be read on demand"};
}

Status check_sharing(const StorageRequest& request, const DeviceInfo& device) {
  if (!request.shares_contents) return {};
  if (!device.shares_host_memory) return {StatusCode::kUnsupported, "it cannot share the host's memory"};
  const HostBuffer& memory = request.contents;
  const bool aligned = reinterpret_cast<std::uintptr_t>(memory.data()) % 64 == 0;
  if (request.role == Op::kInput && memory.size() > 0 && memory.writable() && aligned) return {};
  return {kInvalid, "only plain storage can share its contents, which must be writable and 64-byte aligned"};
}

}  // namespace

Result<Device> backend::open(const Driver& driver, const DeviceSpec& spec) noexcept {
  KEEL_ASSIGN(const std::string_view name,
              guarded([&]() -> Result<std::string_view> { return driver.name(); }));
  return on_device(name, [&]() -> Result<keel::Device> {
    std::uint64_t limit = std::numeric_limits<std::uint64_t>::max();
    if (const std::string* memory = spec.option("memory")) {
      KEEL_ASSIGN(limit, detail::parse_byte_size(*memory));
    }
    DeviceSpec rest = spec;
    std::erase_if(rest.options, [](const auto& option) { return option.first == "memory"; });
    KEEL_ASSIGN(std::unique_ptr<Device> device, not_null(driver.open(rest)));
    return detail::Access::device(std::make_shared<detail::DeviceState>(std::move(device), limit));
  });
}

backend::Device& backend::of(const keel::Device& device) { return *detail::Access::state(device).backend; }

const DeviceInfo& Device::info() const noexcept { return state_->info; }

std::uint64_t Device::memory_free() const noexcept { return state_->budget.free(); }

std::uint64_t Device::pool_free() const noexcept { return state_->budget.pool_free(); }

std::uint64_t Device::memory_used() const noexcept { return state_->budget.used(); }

Result<Support> Device::query(const Graph& graph) const noexcept {
  return on_device(info().name, [&]() -> Result<Support> {
    KEEL_ASSIGN(Support support, state_->backend->query(graph));
    if (support.runs.size() != graph.nodes().size()) {
      return error(StatusCode::kInternal, "the backend answered for {} of {} nodes", support.runs.size(),
                   graph.nodes().size());
    }
    for (Value value{0}; value.id < std::ssize(support.runs); ++value.id) {
      if (graph[value].op == Op::kResult) support.runs[value.id] = support.runs[graph[value].inputs[0].id];
    }
    return support;
  });
}

Result<std::size_t> Device::storage_bytes(const StorageRequest& request) const noexcept {
  return on_device(info().name, [&]() -> Result<std::size_t> {
    KEEL_TRY(check_request(request, info()));
    return state_->backend->storage_bytes(request);
  });
}

Result<Tensor> Device::allocate(const StorageRequest& request) const noexcept {
  KEEL_ASSIGN(const std::size_t bytes, storage_bytes(request));
  return on_device(info().name, [&]() -> Result<Tensor> {
    const auto failed = [&](const Status& cause) {
      const std::string name = request.name.empty() ? to_string(request.type) : std::string(request.name);
      return cause.within(fmt::format("cannot allocate {} ({})", name, format_bytes(bytes)));
    };
    if (request.contents.size() != 0 && request.contents.size() != request.type.bytes()) {
      return failed(error(StatusCode::kInvalidArgument, "it takes {} bytes of contents, not {}",
                          request.type.bytes(), request.contents.size()));
    }
    if (const Status sharing = check_sharing(request, info()); !sharing.ok()) return failed(sharing);
    auto storage = std::make_shared<detail::StorageState>(state_, request);
    if (!state_->budget.take(bytes)) {
      return failed(error(
          StatusCode::kOutOfMemory,
          "out of memory: {} free of {}. Give the device more memory, or use a smaller model or context.",
          format_bytes(memory_free()), format_bytes(state_->budget.capacity())));
    }
    storage->charged = bytes;
    Result<std::unique_ptr<backend::Storage>> made =
        guarded([&] { return not_null(state_->backend->allocate(request)); });
    if (!made.ok()) return failed(made.status());
    storage->backend = *std::move(made);
    return detail::Access::tensor(std::move(storage));
  });
}

Result<Tensor> Device::allocate_workspace(std::size_t bytes) const noexcept {
  const std::size_t words = std::max<std::size_t>(ceil_div(bytes, sizeof(std::int32_t)), 1);
  return allocate({.type = {DType::kI32, {static_cast<std::int64_t>(words)}}, .name = "scratch memory"});
}

Result<Queue> Device::make_queue(QueueStart start) const noexcept {
  return on_device(info().name, [&]() -> Result<Queue> {
    KEEL_ASSIGN(auto stream, detail::CommandStream::open(state_, start));
    return Queue(std::move(stream));
  });
}

Status Device::ping() const noexcept {
  return guarded([&] { return state_->backend->ping(); }).within(info().name);
}

}  // namespace keel
