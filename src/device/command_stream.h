#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "device/link.h"
#include "device/state.h"
#include "os/trace.h"

namespace keel::detail {

/// A checked command, and the handles that keep alive what it uses.
struct Command {
  enum class Kind : std::uint8_t { kWrite, kRead, kCopy, kLink, kRun };

  Kind kind = Kind::kWrite;
  Tensor source;
  Tensor destination;  ///< The workspace of a run.
  ByteRange source_range;
  ByteRange destination_range;
  HostBuffer host;
  Program program;
  std::shared_ptr<backend::Link> link;

  bool conflicts_with(const Command& other) const;
};

/// A queue's life between two resets. Commands are numbered, so an Event is only an epoch and a
/// number, and costs no allocation.
struct Epoch {
  std::weak_ptr<CommandStream> stream;

  /// Fails command `serial` and all after it, unless an earlier one has failed.
  void fail_from(std::uint64_t serial, const Status& cause);
  Status outcome(std::uint64_t serial) const;

 private:
  mutable std::mutex mutex_;
  std::uint64_t first_failed_ = std::numeric_limits<std::uint64_t>::max();
  Status cause_;
};

/// Feeds a queue's commands to its backend in order, once their dependencies have finished. One
/// thread at a time drives it: its own, or with QueueStart::kOnWait whichever is waiting.
class CommandStream {
 public:
  static Result<std::shared_ptr<CommandStream>> open(std::shared_ptr<DeviceState> device, QueueStart start);
  explicit CommandStream(std::shared_ptr<DeviceState> device) : device_(std::move(device)) {}

  const DeviceState& device() const { return *device_; }

  Event submit(Command command, std::span<const std::int64_t> live, Queue::Events after) noexcept;
  /// Stands for a command that could not be queued.
  Event refuse(const Status& cause) noexcept;
  /// Stands for a command that had no queue.
  static Event failed_event(const Status& cause) noexcept;

  void wait_for(std::uint64_t serial) noexcept;
  bool has_finished(std::uint64_t serial) noexcept;
  Status finish() noexcept;
  Status reset() noexcept;
  /// Finishes every command and lets go of the backend.
  void close() noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// Entries are recycled with their vectors' capacity, so a warm stream allocates nothing.
  struct Entry {
    Command command;
    std::vector<std::int64_t> live;
    std::vector<Event> after;
    std::vector<Event> hazards;  ///< Only ordered: their failures do not spread.
    std::uint64_t serial = 0;
    bool started = false;
    std::int64_t start_time = 0;  ///< While a trace is recorded.

    void clear() noexcept;
    bool can_start() const;
  };

  static Event event(std::shared_ptr<Epoch> epoch, std::uint64_t serial) noexcept;
  void add_hazard(Entry& later);
  void wait_for(Lock& lock, std::uint64_t serial);
  void serve();
  /// Starts the next command up to `limit`, or retires the oldest.
  void step(Lock& lock, std::uint64_t limit);
  Status start(Entry& entry);
  void retire_oldest(Lock& lock);
  /// A command that was queued behind another on the device is shown from that one's end.
  void add_to_trace(const Entry& finished);

  std::shared_ptr<DeviceState> device_;
  std::unique_ptr<backend::Queue> backend_;
  std::thread thread_;
  bool self_driven_ = false;
  trace::Track track_ = 0;
  std::int64_t traced_until_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<Epoch> epoch_;
  std::list<Entry> waiting_;
  std::list<Entry> in_flight_;
  std::list<Entry> spare_;
  std::uint64_t submitted_ = 0;
  std::uint64_t finished_ = 0;
  bool driving_ = false;
  bool closing_ = false;
};

}  // namespace keel::detail
