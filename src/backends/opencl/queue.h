#pragma once

#include <array>
#include <list>
#include <memory>
#include <span>

#include "backends/opencl/context.h"

namespace keel::opencl {

/// An in-order command queue. Bytes on their way into or out of panels pass through a staging buffer.
class Queue final : public backend::Queue {
 public:
  static Result<std::unique_ptr<Queue>> create(Context& context);
  Queue(Context& context, QueueHandle handle, BufferHandle fault)
      : context_(context), handle_(std::move(handle)), fault_(std::move(fault)) {}

  Status write(backend::Region destination, std::span<const std::byte> bytes) override;
  Status read(backend::Region source, std::span<std::byte> bytes) override;
  Status copy(backend::Region source, backend::Region destination, std::size_t size) override;
  Status run(backend::Program& program, backend::Region workspace,
             std::span<const std::int64_t> live) override;
  /// A command like the others, which zeroes the start of a buffer.
  Status clear(Storage& storage, std::size_t size);

  bool oldest_finished() override;
  Status finish_oldest() override;

 private:
  struct Command {
    EventHandle done;
    gpu::U32 run = 0;  ///< Its number, if it is a run.
    gpu::Fault fault{};
  };
  using Buffers = std::array<cl_mem, gpu::kViews.size()>;

  /// Starts a command on these storages, some of which may be null. `enqueue` adds its work.
  template <class Enqueue>
  Status submit(std::span<Storage* const> storages, Storage* another, Enqueue enqueue);
  Status wait_for_other_queues(const Storage* storage);
  void record_use(Storage* storage, cl_event done);

  /// Calls `move(offset, size)` for pieces of the bytes that each fit the staging buffer.
  template <class Move>
  Status in_staged_pieces(std::size_t size, Move move);
  /// Moves canonical bytes from a storage to the staging buffer, or back.
  Status stage(backend::Region region, std::size_t offset, std::size_t size, bool back);
  /// Sets the arguments that every kernel has, and launches it. Any extra operands must have been set.
  Status launch(const Kernel& kernel, const Buffers& buffers, const gpu::Arguments& arguments,
                std::size_t groups);

  Context& context_;
  QueueHandle handle_;
  BufferHandle fault_;
  BufferHandle staging_;
  std::size_t staging_bytes_ = 0;
  gpu::U32 runs_ = 0;
  std::list<Command> in_flight_;
  /// Recycled, so that decoding allocates nothing. How many are in flight at once depends on timing, so
  /// there are enough for a pass from the start.
  std::list<Command> spare_ = std::list<Command>(32);
};

}  // namespace keel::opencl
