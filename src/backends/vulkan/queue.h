#pragma once

#include <array>
#include <list>

#include "backends/vulkan/program.h"

namespace keel::vulkan {

/// A command is one or more submissions, each from a slot of a ring. The device touches no host memory but
/// the slots' staging bytes: a write copies into them at once, and a read out of them when its fence has been
/// waited for.
class Queue final : public backend::Queue {
 public:
  static Result<std::unique_ptr<Queue>> create(Pipelines& pipelines);
  explicit Queue(Context& context) : context_(context) {}

  Status write(backend::Region destination, std::span<const std::byte> bytes) override;
  Status read(backend::Region source, std::span<std::byte> bytes) override;
  Status copy(backend::Region source, backend::Region destination, std::size_t size) override;
  Status run(backend::Program& program, backend::Region workspace,
             std::span<const std::int64_t> live) override;
  /// A command like the others, which zeroes a storage.
  Status clear(const Storage& storage);

  bool oldest_finished() override;
  Status finish_oldest() override;

 private:
  static constexpr std::size_t kSlots = 16;
  static constexpr std::size_t kPieceBytes = std::size_t{512} << 10;

  struct Slot {
    VkCommandBuffer commands = nullptr;
    Owned<VkFence> fence;
    std::span<std::byte> destination;            ///< Takes the staging bytes at the end.
    std::shared_ptr<const Recording> recording;  ///< Of the run that this slot ends.
  };
  struct Command {
    std::uint64_t end = 0;  ///< The number of submissions up to its last.
    gpu::Fault fault{};
  };

  /// Starts one command, whose submissions `add` makes. On failure none is under way.
  template <class Add>
  Status start(Add add);
  /// Submits what `record` adds to the next slot's commands. It may first wait for that slot.
  template <class Record>
  Status submit(Record record);
  /// Calls `submit` for each piece, with `record(slot, offset, size)`.
  template <class Record>
  Status submit_pieces(std::size_t size, Record record);
  void retire_oldest() noexcept;

  std::size_t stamp_offset(const Slot& slot) const {
    return kSlots * kPieceBytes + index_of(slot) * sizeof(U32);
  }
  std::size_t index_of(const Slot& slot) const { return static_cast<std::size_t>(&slot - slots_.data()); }
  /// Moves canonical bytes between a storage and a buffer. For panels, that must be the bounce buffer.
  void move(const Slot& slot, backend::Region region, std::size_t size, bool into_storage,
            const Buffer& other, std::size_t offset) const;
  /// The same for the slot's staging bytes.
  void move_staged(const Slot& slot, backend::Region region, std::size_t size, bool into_storage) const;

  Context& context_;
  /// A piece for each slot, and then a word for each. A submission ends by writing its number there.
  Buffer staging_;
  Buffer bounce_;  ///< On the device, for bytes on their way into or out of panels.
  Parameters parameters_;
  Owned<VkCommandPool> pool_;
  std::array<Slot, kSlots> slots_;
  std::uint64_t submitted_ = 0;
  std::uint64_t retired_ = 0;
  std::list<Command> in_flight_;
  /// Recycled, so that decoding allocates nothing. There are enough for a pass from the start.
  std::list<Command> spare_ = std::list<Command>(32);
};

}  // namespace keel::vulkan
