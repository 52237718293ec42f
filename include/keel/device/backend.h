#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "keel/device/device.h"

// The interface that a backend implements; docs/contract.md has the full rules. Applications never call it
// directly, but go through the front end in device.h. The front end validates ranges, types and ownership,
// orders conflicting accesses, counts memory against budgets, and keeps alive whatever a command uses. It
// also turns a backend's exceptions into statuses, and adds the device's name to messages.

namespace keel::backend {

/// An allocation on a device, with whatever layout and state the backend attaches to it. The front end
/// destroys it, on any thread, after the last command and program that use it, and before its device.
class Storage {
 public:
  virtual ~Storage() = default;
};

/// A position in a storage of this device. The offset counts canonical bytes (see device.h), whatever layout
/// the storage has.
struct Region {
  Storage* storage = nullptr;
  std::size_t offset = 0;
  /// These two fields are set only for a write or a read. They give the type of the tensor that is
  /// transferred, and how many bytes into one of its blocks `offset` lies. A device of the other byte order
  /// needs them to swap the bytes.
  DType dtype = DType::kF32;
  std::size_t within_block = 0;
};

/// A compiled graph. The front end destroys it, on any thread, after its last run and before its storages.
class Program {
 public:
  virtual ~Program() = default;
  virtual std::size_t workspace_bytes() const = 0;
};

/// The four commands that a queue can hold. The host's spans hold canonical bytes, and a backend must not
/// touch any host byte outside a span.
class Commands {
 public:
  virtual ~Commands() = default;
  virtual Status write(Region destination, std::span<const std::byte> bytes) = 0;
  virtual Status read(Region source, std::span<std::byte> bytes) = 0;
  /// The source and destination ranges never overlap.
  virtual Status copy(Region source, Region destination, std::size_t size) = 0;
  /// Runs a program. `live` gives the size of each of the graph's extents in this run. The workspace is plain
  /// storage, 64-byte aligned, with arbitrary contents; its storage is null if the program needs none. If an
  /// index in the data is out of range, the run must fail with kOutOfRange, and must touch nothing outside
  /// the indexed tensor.
  virtual Status run(Program& program, Region workspace, std::span<const std::int64_t> live) = 0;
};

/// The queue of a device that works asynchronously. A command may return before its work is done, but
/// commands take effect in the order of the calls. A command's arguments stay valid until `finish_oldest` has
/// returned for it. A command that returns a failure counts as never started. The front end calls a queue
/// from one thread at a time.
class Queue : public Commands {
 public:
  /// Returns whether `finish_oldest` would return at once. Does not wait.
  virtual bool oldest_finished() = 0;
  /// Waits for the oldest started command, and returns its outcome. The front end calls this once for each
  /// started command. Even if it fails or throws, the device must have stopped using the command's arguments.
  virtual Status finish_oldest() = 0;
};

/// An open device. The front end may call it from several threads at once, even while its queues are working.
class Device {
 public:
  virtual ~Device() = default;
  virtual DeviceInfo info() const = 0;
  /// Says which of the graph's nodes the device can run, and how much workspace the graph needs.
  virtual Result<Support> query(const Graph& graph) = 0;

  /// Returns how many bytes `allocate` would take from the device's memory pool for this request. The answer
  /// must not depend on the request's contents.
  virtual Result<std::size_t> storage_bytes(const StorageRequest& request) { return request.type.bytes(); }
  /// Chooses a layout, allocates the storage and fills it. Returns when the contents are in place.
  virtual Result<std::unique_ptr<Storage>> allocate(const StorageRequest& request) = 0;

  /// Compiles a graph whose every node the device has claimed in `query`. There is a region for each
  /// parameter and each output. The program reads what those regions hold at the time of each run.
  virtual Result<std::unique_ptr<Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                   std::span<const Region> outputs) = 0;

  virtual Result<std::unique_ptr<Queue>> make_queue() = 0;

  /// Waits until the device answers, or fails with kUnavailable. Only a device that can be lost, such as a
  /// remote one, needs to override this.
  virtual Status ping() { return {}; }
};

/// The base of a device whose commands have finished when they return. It provides the queues. They call the
/// commands one at a time for the whole device, in each queue's order, so a copy can never overtake a run.
class BlockingDevice : public Device, public Commands {
 public:
  Result<std::unique_ptr<Queue>> make_queue() final;

 private:
  std::mutex turn_;
};

/// Finds and opens the devices of one kind.
class Driver {
 public:
  virtual ~Driver() = default;
  /// Returns the driver's name in lower case, as it appears in a DeviceSpec.
  virtual std::string_view name() const = 0;
  /// Returns the devices in index order, or a failure that says why there are none.
  virtual Result<std::vector<DeviceInfo>> list() const = 0;
  /// Keel asks this before `list` when the user has named no device. A driver whose `list` is slow should
  /// return false if a quick check shows that none of its devices would be `automatic`.
  virtual bool may_have_automatic_devices() const { return true; }
  /// Opens a device. The front end has removed the `memory` option from the spec. Refuse unknown options with
  /// `check_options`.
  virtual Result<std::unique_ptr<Device>> open(const DeviceSpec& spec) const = 0;
};

/// Fails with kInvalidArgument if the spec has an option that is not in `known`.
Status check_options(const DeviceSpec& spec, std::span<const std::string_view> known) noexcept;

/// Opens one of a driver's devices and wraps it in the front end, which enforces the `memory` option.
Result<keel::Device> open(const Driver& driver, const DeviceSpec& spec) noexcept;

}  // namespace keel::backend
