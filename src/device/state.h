#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/errors.h"
#include "device/memory_budget.h"
#include "keel/device/backend.h"
#include "keel/device/device.h"

// What the front end's handles point to. Members are ordered so that each backend object is destroyed
// before those that it may refer to.

namespace keel::detail {

struct DeviceState {
  DeviceState(std::unique_ptr<backend::Device> device, std::uint64_t memory_limit)
      : backend(std::move(device)), info(backend->info()), budget(info, memory_limit) {
    info.memory_limit = std::min(info.memory_limit, memory_limit);
  }

  std::unique_ptr<backend::Device> backend;
  DeviceInfo info;
  MemoryBudget budget;

  /// Held while a command is submitted, which gives all of the device's commands one order.
  std::mutex submission;
  std::vector<CommandStream*> streams;
};

struct StorageState {
  StorageState(std::shared_ptr<DeviceState> owner, const StorageRequest& request)
      : device(std::move(owner)), type(request.type), plain(request.role == Op::kInput) {}
  StorageState(const StorageState&) = delete;
  StorageState& operator=(const StorageState&) = delete;
  ~StorageState() {
    backend.reset();
    device->budget.give_back(charged);
  }

  std::shared_ptr<DeviceState> device;
  std::unique_ptr<backend::Storage> backend;
  TensorType type;
  bool plain;
  std::size_t charged = 0;
};

/// Canonical bytes [begin, end) of a storage, as a command uses them.
struct ByteRange {
  const StorageState* storage = nullptr;
  std::size_t begin = 0;
  std::size_t end = 0;
  bool written = false;

  bool overlaps(const ByteRange& other) const {
    return storage == other.storage && begin < other.end && other.begin < end;
  }
  bool conflicts_with(const ByteRange& other) const { return (written || other.written) && overlaps(other); }
  bool precedes(const ByteRange& other) const {
    return storage != other.storage ? std::less()(storage, other.storage) : begin < other.begin;
  }
};

struct ProgramState {
  std::shared_ptr<DeviceState> device;
  std::vector<Tensor> tensors;
  std::vector<ByteRange> ranges;  ///< Of the tensors, sorted by `precedes`.
  std::vector<std::int64_t> capacities;
  std::unique_ptr<backend::Program> backend;
  std::size_t workspace_bytes = 0;

  bool conflicts_with(const ByteRange& range) const;
};

/// The front end's way into its own handles.
struct Access {
  static Device device(std::shared_ptr<DeviceState> state) { return Device(std::move(state)); }

  static const DeviceState& state(const Device& device) { return *device.state_; }
  static CommandStream* stream(Queue& queue) { return queue.stream_.get(); }

  static Tensor tensor(std::shared_ptr<StorageState> storage) {
    Tensor tensor;
    tensor.type_ = storage->type;
    tensor.storage_ = std::move(storage);
    return tensor;
  }
  static const StorageState* storage(const Tensor& tensor) { return tensor.storage_.get(); }
  static ByteRange range(const Tensor& tensor, bool written) {
    return {storage(tensor), tensor.offset_, tensor.offset_ + tensor.bytes(), written};
  }

  static std::shared_ptr<ProgramState>& state(Program& program) { return program.state_; }
  static const ProgramState* state(const Program& program) { return program.state_.get(); }
};

inline backend::Region region_of(const ByteRange& range) {
  return {range.storage != nullptr ? range.storage->backend.get() : nullptr, range.begin};
}

/// Calls into a backend. A failure, thrown or returned, names the device.
template <class Function>
auto on_device(std::string_view name, Function&& function) noexcept -> decltype(function()) {
  auto result = guarded(function);
  if (result.ok()) return result;
  return result.status().within(name);
}

/// Turns a null object from a backend into a failure.
template <class T>
Result<std::unique_ptr<T>> not_null(Result<std::unique_ptr<T>> made) {
  if (!made.ok() || *made != nullptr) return made;
  return Status(StatusCode::kInternal, "the backend returned a null object");
}

/// Fails if the tensor is null or lives on another device.
Status check_owner(const Tensor& tensor, const DeviceState& device);

}  // namespace keel::detail
