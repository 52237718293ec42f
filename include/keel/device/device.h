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

// The front end through which applications use every backend; docs/contract.md has the full rules. It
// validates ranges, types and ownership, and orders conflicting accesses. Every class but Queue is a shared
// handle, and all may be used from any thread.
//
// A tensor's "canonical bytes" are its rows in order, laid out as in GGUF but in the host's byte order.
// Offsets and transfers always count canonical bytes, whatever layout a device uses. "Plain storage" has the
// role Op::kInput, and holds canonical bytes as they are. A call that "waits" has finished its work when it
// returns.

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

/// A typed view of a storage, which is an allocation on a device. The storage owns its layout and all backend
/// state, and lives until the last tensor, program and queued command that uses it is gone. A
/// default-constructed Tensor is null.
class Tensor {
 public:
  Tensor() = default;
  explicit operator bool() const noexcept { return storage_ != nullptr; }

  const TensorType& type() const noexcept { return type_; }
  /// Returns the tensor's size in canonical bytes.
  std::size_t bytes() const noexcept { return storage_ ? type_.bytes() : 0; }

  /// Returns a view that starts `offset` canonical bytes into this tensor. Plain storage can be viewed as any
  /// type, at an offset that is aligned to that type's elements. A weight or a state can be viewed only as
  /// whole rows of its own type.
  Result<Tensor> view(const TensorType& type, std::size_t offset = 0) const noexcept;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::StorageState> storage_;
  TensorType type_;
  std::size_t offset_ = 0;
};

/// A graph that has been compiled and bound to its tensors, and can be run any number of times. A
/// default-constructed Program is null.
class Program {
 public:
  Program() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// Returns the size of the workspace, the scratch tensor that a run needs. Nothing in a workspace survives
  /// the run, so programs can share one.
  std::size_t workspace_bytes() const noexcept;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::ProgramState> state_;
};

/// The completion of one queued command. A default-constructed Event has already succeeded.
class Event {
 public:
  Event() = default;

  /// Waits for the command. Returns the first failure among the command itself, the earlier commands on its
  /// queue, and the events in its `after`.
  Status wait() const noexcept;
  /// Returns whether the command has finished. Does not wait.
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
  kAtOnce = 0,  ///< Commands start at once, on the queue's own thread.
  /// Commands start when something waits for them, and run on the waiting thread. This saves two thread
  /// switches per step for a caller that would only wait anyway.
  kOnWait = 1,
};

/// Runs commands on one device, in order. Only `finish`, `reset` and the destructor wait.
///
/// A command starts after the events in `after`. It also starts after earlier commands on the device's other
/// queues that touch the same bytes, unless both commands only read. The queue keeps alive everything that
/// its commands still need. When a command is invalid or fails, its event fails, and so does every later
/// event of the queue until `reset`. Every call on a moved-from queue fails.
class Queue {
 public:
  using Events = std::span<const Event>;

  Queue(Queue&&) noexcept = default;
  Queue& operator=(Queue&& other) noexcept;
  ~Queue();

  /// Writes `source` to the tensor's canonical bytes, starting at `offset`. The source's bytes must not
  /// change until the event has finished.
  Event write(const Tensor& destination, std::size_t offset, HostBuffer source, Events after = {}) noexcept;
  /// Fills a writable buffer with the tensor's canonical bytes, starting at `offset`.
  Event read(const Tensor& source, std::size_t offset, HostBuffer destination, Events after = {}) noexcept;
  /// Copies between two tensors of this device, which must have the same size and must not overlap.
  Event copy(const Tensor& source, const Tensor& destination, Events after = {}) noexcept;
  /// Runs a program. `workspace` is 64-byte aligned plain storage of at least `program.workspace_bytes()`,
  /// and may be null if that is 0. `live` gives the size of each of the graph's extents in this run.
  Event run(const Program& program, const Tensor& workspace, std::span<const std::int64_t> live,
            Events after = {}) noexcept;

  /// Waits for every command so far, and returns the first failure.
  Status finish() noexcept;
  /// Waits for every command so far, and makes the queue usable again after a failure. If this call runs out
  /// of memory, the queue stays failed.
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

  /// Returns how many bytes can still be allocated. That is the least of what is left in the `memory=`
  /// budget, in the device's memory pool and, for host memory, under the process's limit on address space.
  std::uint64_t memory_free() const noexcept;
  /// As `memory_free`, but without this device's budget: what is left for all the devices that share the
  /// pool.
  std::uint64_t pool_free() const noexcept;
  /// Returns the bytes that this device's storages hold, including the mapped bytes that they keep.
  std::uint64_t memory_used() const noexcept;

  /// Says which of the graph's nodes the device can run, and how much workspace the graph needs.
  Result<Support> query(const Graph& graph) const noexcept;
  /// Returns how many bytes `allocate` would take. Ignores the request's contents.
  Result<std::size_t> storage_bytes(const StorageRequest& request) const noexcept;

  /// Allocates a storage; all storage comes from this call. Waits until the contents are in place.
  Result<Tensor> allocate(const StorageRequest& request) const noexcept;
  /// Allocates plain, zeroed storage of at least this size.
  Result<Tensor> allocate_workspace(std::size_t bytes) const noexcept;

  /// Compiles the graph, and binds one tensor to each of `graph.parameters()` and `graph.outputs()`. Each
  /// tensor must have exactly the type of its value. A tensor that the graph writes must not overlap any
  /// other. Waits.
  Result<Program> compile(const Graph& graph, std::span<const Tensor> parameters,
                          std::span<const Tensor> outputs) const noexcept;

  Result<Queue> make_queue(QueueStart start = QueueStart::kAtOnce) const noexcept;

  /// Waits until the device answers. If this fails with kUnavailable, the device is lost for good, and you
  /// must open a new one.
  Status ping() const noexcept;

  bool operator==(const Device&) const = default;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<detail::DeviceState> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<detail::DeviceState> state_;
};

}  // namespace keel
