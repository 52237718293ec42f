#pragma once

#include <cstddef>
#include <list>
#include <span>

#include "backends/cuda/context.h"

namespace keel::cuda {

/// Work on other cards that a stream's own may be waiting for.
class Partners {
 public:
  virtual ~Partners() = default;
  /// Called while a stream is waited for. If one of them has failed, frees all streams that wait for it.
  virtual void watch() noexcept = 0;
  /// Why they were freed, if they were. What the streams have computed is then garbage.
  virtual Status failure() const noexcept = 0;
};

/// A CUDA stream, seen as a row of commands. The card touches no host memory but a ring of pinned bytes: a
/// write copies into it at once, and a read out of it when its event has been waited for.
class Stream {  // NOLINT(clang-analyzer-core.uninitialized.Assign): it loses track of a Result that is moved.
 public:
  /// The most that one `send` or `fetch` moves.
  static constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

  /// The context must be current.
  static Result<Stream> create(Context& context);

  CUstream handle() const { return handle_.get(); }
  void set_partners(const std::shared_ptr<Partners>& partners) { partners_ = partners; }

  /// Starts one command, whose work `enqueue` adds with the context current. On failure none is under way.
  template <class Enqueue>
  Status submit(Enqueue enqueue) {
    Status started = context_->within([&] {
      is_marked_ = false;
      KEEL_TRY(enqueue());
      return is_marked_ ? Status() : mark({head_});
    });
    if (started.ok()) {
      pending_.back().ends_command = true;
    } else {
      forget_unfinished_command();
    }
    return started;
  }

  /// Within `submit`. These may wait for earlier work, to make room in the ring.
  Status send(CUdeviceptr destination, std::span<const std::byte> bytes);
  Status fetch(CUdeviceptr source, std::span<std::byte> bytes);
  /// The command fails if a fault has been reported there.
  Status fetch_fault(CUdeviceptr fault);
  /// Work was added after the last of those three.
  void extend() { is_marked_ = false; }

  /// Waits until few commands are under way. A host that is far ahead would block inside the driver, where it
  /// cannot watch the partners.
  void keep_pace();

  /// As for a backend::Queue.
  bool oldest_finished();
  Status finish_oldest();

 private:
  /// A point in the stream, and what the host does once it has been passed.
  struct Task {
    std::uint64_t position = 0;  ///< In the ring, counted without wrapping.
    std::span<std::byte> destination;
    bool is_fault = false;
  };
  struct Mark {
    Task task;
    EventHandle passed;
    bool ends_command = false;
    Status outcome;  ///< Of the command, once settled.
  };

  explicit Stream(Context& context) : context_(&context) {}
  std::byte* pinned(std::uint64_t position) const;
  std::uint64_t reserve(std::size_t size);
  Status mark(Task task);
  /// For the whole stream if the event is null.
  Status wait(CUevent event);
  void settle_oldest();
  void forget_unfinished_command() noexcept;

  Context* context_;
  StreamHandle handle_;
  PinnedMemory ring_;
  std::uint64_t head_ = 0;
  std::shared_ptr<Partners> partners_;
  bool is_marked_ = false;
  std::list<Mark> pending_;
  std::list<Mark> settled_;  ///< The last of each command.
  /// Recycled, so that decoding allocates nothing. There are enough for a pass from the start.
  std::list<Mark> spare_ = std::list<Mark>(32);
  Status failure_;  ///< Of the command whose marks are being settled.
};

}  // namespace keel::cuda
