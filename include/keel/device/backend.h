#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "keel/device/device.h"

// The contract that a backend implements. Applications never call it: the front end in device.h has
// already checked every range, type, owner and hazard, counts memory against budgets, and keeps alive
// whatever a command uses. It also turns exceptions into statuses and names the device in messages.

namespace keel::backend {

/// Memory on a device, with whatever layout and state the backend attaches to it. Destroyed, on any
/// thread, after the last command and program that use it, and before its device.
class Storage {
 public:
  virtual ~Storage() = default;
};

/// A position in a storage of this device, counted in canonical bytes whatever the layout.
struct Region {
  Storage* storage = nullptr;
  std::size_t offset = 0;
  /// In a write or a read only: the type of the tensor that it goes through, and how far `offset` is into
  /// one of its blocks. A device of the other byte order needs them.
  DType dtype = DType::kF32;
  std::size_t within_block = 0;
};

/// A compiled graph. Destroyed, on any thread, after its last run and before its storages.
class Program {
 public:
  virtual ~Program() = default;
  virtual std::size_t workspace_bytes() const = 0;
};

/// The four commands. Host bytes are canonical; a backend touches none outside the span.
class Commands {
 public:
  virtual ~Commands() = default;
  virtual Status write(Region destination, std::span<const std::byte> bytes) = 0;
  virtual Status read(Region source, std::span<std::byte> bytes) = 0;
  /// The two ranges do not overlap.
  virtual Status copy(Region source, Region destination, std::size_t size) = 0;
  /// The workspace is plain, 64-byte aligned and full of garbage; its storage is null if the program
  /// needs none. An index that is out of range must fail with kOutOfRange, and touch nothing outside
  /// its tensor.
  virtual Status run(Program& program, Region workspace, std::span<const std::int64_t> live) = 0;
};

/// For devices with queues of their own: each command may return before its work is done, and takes
/// effect in the order of the calls. Its arguments stay valid until `finish_oldest` has returned for
/// it. A command that returns a failure was not started. Called by one thread at a time.
class Queue : public Commands {
 public:
  /// Whether `finish_oldest` would return at once. Does not wait.
  virtual bool oldest_finished() = 0;
  /// Waits for the oldest started command, and returns its outcome. Called once for each. Even
  /// if it fails or throws, the device must have let go of the command's arguments.
  virtual Status finish_oldest() = 0;
};

/// May be called from several threads at once, also while its queues work.
class Device {
 public:
  virtual ~Device() = default;
  virtual DeviceInfo info() const = 0;
  virtual Result<Support> query(const Graph& graph) = 0;

  /// What `allocate` takes from the device's pool for this request, whatever its contents.
  virtual Result<std::size_t> storage_bytes(const StorageRequest& request) { return request.type.bytes(); }
  /// Chooses the layout and fills the storage. Waits.
  virtual Result<std::unique_ptr<Storage>> allocate(const StorageRequest& request) = 0;

  /// For a graph whose every node the device runs, with a region for each parameter and output. The
  /// program reads what those regions hold at the time of each run.
  virtual Result<std::unique_ptr<Program>> compile(const Graph& graph, std::span<const Region> parameters,
                                                   std::span<const Region> outputs) = 0;

  virtual Result<std::unique_ptr<Queue>> make_queue() = 0;

  /// For a device that can be lost: waits for a sign of life, or fails with kUnavailable.
  virtual Status ping() { return {}; }
};

/// For devices whose commands have finished when they return. They are called one at a time, and in
/// each queue's order, so a copy can never overtake a run.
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
  /// In lower case, as in a DeviceSpec.
  virtual std::string_view name() const = 0;
  /// The devices in index order, or why there are none.
  virtual Result<std::vector<DeviceInfo>> list() const = 0;
  /// Asked before `list` by every run that names no device. A driver that is slow to list says no when a
  /// quick look shows that none of its devices would be `automatic`.
  virtual bool may_have_automatic_devices() const { return true; }
  /// The spec has no `memory` option. Refuse unknown options with `check_options`.
  virtual Result<std::unique_ptr<Device>> open(const DeviceSpec& spec) const = 0;
};

/// Fails with kInvalidArgument if the spec has an option that is not in `known`.
Status check_options(const DeviceSpec& spec, std::span<const std::string_view> known) noexcept;

/// Opens one of a driver's devices behind the front end, which applies the `memory` option.
Result<keel::Device> open(const Driver& driver, const DeviceSpec& spec) noexcept;

}  // namespace keel::backend
