#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "keel/base/host_buffer.h"
#include "keel/base/status.h"
#include "keel/device/device_types.h"
#include "keel/graph/graph.h"

// The front end through which applications use every backend. It checks ranges, types, ownership
// and hazards. All classes but Queue are shared handles, and all may be used from any thread.

namespace keel {

class Device;
class Queue;

namespace detail {
struct Access;
struct DeviceState;
struct ProgramState;
struct StorageState;
struct Epoch;
class CommandStream;
}  // namespace detail

/// A typed view of storage on a device. The storage owns its layout and all backend state, and lives
/// until the last tensor, program and queued command that uses it is gone. The default is null.
class Tensor {
 public:
  Tensor() = default;
  explicit operator bool() const noexcept { return storage_ != nullptr; }

  const TensorType& type() const noexcept { return type_; }
  /// The size of the canonical bytes.
  std::size_t bytes() const noexcept { return storage_ ? type_.bytes() : 0; }

  /// A view that starts `offset` canonical bytes into this one. Plain storage takes any type at an
  /// offset aligned to its elements; a weight or a state takes whole rows of its own type.
  Result<Tensor> view(const TensorType& type, std::size_t offset = 0) const noexcept;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::StorageState> storage_;
  TensorType type_;
  std::size_t offset_ = 0;
};

/// A graph, compiled and bound to its tensors, to be run any number of times. The default is null.
class Program {
 public:
  Program() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// The size of the scratch tensor that a run needs. Nothing in it outlasts the run, so programs
  /// can share one.
  std::size_t workspace_bytes() const noexcept;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ProgramState> state_;
};

/// The completion of one queued command. The default has already succeeded.
class Event {
 public:
  Event() = default;

  /// Waits. Returns the first failure among the command, those before it on its queue, and those that
  /// it waited for.
  Status wait() const noexcept;
  /// Does not wait.
  bool finished() const noexcept;

 private:
  friend struct detail::Access;
  friend class detail::CommandStream;
  std::shared_ptr<detail::Epoch> epoch_;
  std::uint64_t serial_ = 0;
  Status refusal_;  ///< The outcome of a command that never reached a queue.
};

/// When a queue's commands start.
enum class QueueStart : std::uint8_t {
  kAtOnce = 0,  ///< On a thread of the queue's own.
  /// When something waits for them, on the waiting thread. This saves two thread switches per step
  /// for a caller that would only wait anyway.
  kOnWait = 1,
};

/// Runs commands on one device, in order. No call waits, except `finish`, `reset` and the destructor.
///
/// A command starts after the events in `after`, and after earlier commands on the device's other
/// queues that touch the same bytes, unless both only read. The queue keeps alive all that it still
/// needs. A command that is invalid or fails, fails its event and every later one, until `reset`.
/// Every call on a queue that has been moved from fails.
class Queue {
 public:
  using Events = std::span<const Event>;

  Queue(Queue&&) noexcept = default;
  Queue& operator=(Queue&& other) noexcept;
  ~Queue();

  /// Sets the tensor's canonical bytes from `offset` on. The source must not change until the event.
  Event write(const Tensor& destination, std::size_t offset, HostBuffer source, Events after = {}) noexcept;
  /// Fills a writable buffer with the tensor's canonical bytes from `offset` on.
  Event read(const Tensor& source, std::size_t offset, HostBuffer destination, Events after = {}) noexcept;
  /// Copies between two tensors of one size on this device, which must not overlap.
  Event copy(const Tensor& source, const Tensor& destination, Events after = {}) noexcept;
  /// `workspace` is plain storage of at least `program.workspace_bytes()`, 64-byte aligned, or null
  /// if that is 0. `live` has the size of each of the graph's extents.
  Event run(const Program& program, const Tensor& workspace, std::span<const std::int64_t> live,
            Events after = {}) noexcept;

  /// Waits for every command so far, and returns the first failure.
  Status finish() noexcept;
  /// Waits for every command so far, and makes the queue usable again after a failure. If there is no
  /// memory for that, the queue stays failed.
  Status reset() noexcept;

 private:
  friend class Device;
  friend struct detail::Access;
  explicit Queue(std::shared_ptr<detail::CommandStream> stream) noexcept : stream_(std::move(stream)) {}

  std::shared_ptr<detail::CommandStream> stream_;
};

/// An open device. See keel/backends/devices.h for opening one.
class Device {
 public:
  const DeviceInfo& info() const noexcept;

  /// The most that can still be allocated: what is left of the `memory=` budget and of the pool, and for
  /// the host's pool of the process's limit on address space.
  std::uint64_t memory_free() const noexcept;
  /// What is left of the pool alone, for all the devices that share it.
  std::uint64_t pool_free() const noexcept;
  /// Held by this device's storages, including the mapped bytes that they keep.
  std::uint64_t memory_used() const noexcept;

  Result<Support> query(const Graph& graph) const noexcept;
  /// How much `allocate` would take. Ignores the contents.
  Result<std::size_t> storage_bytes(const StorageRequest& request) const noexcept;

  /// The only way to make storage. Waits: the contents are in place on return.
  Result<Tensor> allocate(const StorageRequest& request) const noexcept;
  /// Plain, zeroed storage of at least this size.
  Result<Tensor> allocate_workspace(std::size_t bytes) const noexcept;

  /// Binds one tensor to each of `graph.parameters()` and `graph.outputs()`, of exactly its type.
  /// A tensor that the graph writes must not overlap any other. Waits.
  Result<Program> compile(const Graph& graph, std::span<const Tensor> parameters,
                          std::span<const Tensor> outputs) const noexcept;

  Result<Queue> make_queue(QueueStart start = QueueStart::kAtOnce) const noexcept;

  /// Waits for a sign of life. A device that fails this with kUnavailable stays lost: open it anew.
  Status ping() const noexcept;

  bool operator==(const Device&) const = default;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<detail::DeviceState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<detail::DeviceState> state_;
};

}  // namespace keel
