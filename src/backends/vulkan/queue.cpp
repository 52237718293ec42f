#include "backends/vulkan/queue.h"

#include <algorithm>

#include "base/byte_order.h"
#include "kernels/gpu/panels.h"

namespace keel::vulkan {
namespace {

using backend::Region;

Region advanced(Region region, std::size_t offset) { return {region.storage, region.offset + offset}; }

void add_copy(VkCommandBuffer commands, const Buffer& from, std::size_t from_offset, const Buffer& to,
              std::size_t to_offset, std::size_t size) {
  const VkBufferCopy range{from_offset, to_offset, size};
  api().vkCmdCopyBuffer(commands, from.handle(), to.handle(), 1, &range);
}

}  // namespace

Result<std::unique_ptr<Queue>> Queue::create(Pipelines& pipelines) {
  Context& context = pipelines.context();
  auto queue = std::make_unique<Queue>(context);
  KEEL_ASSIGN(queue->staging_,
              Buffer::create(context, kSlots * (kPieceBytes + sizeof(U32)), Buffer::Kind::kStaging));
  KEEL_ASSIGN(queue->bounce_, Buffer::create(context, kPieceBytes, Buffer::Kind::kOnDevice));
  // A copy between two matrices in panels takes two launches.
  KEEL_ASSIGN(queue->parameters_, Parameters::create(pipelines, 2 * kSlots * Parameters::kMostBytes));
  KEEL_ASSIGN(queue->pool_, context.make_command_pool(VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT));
  for (Slot& slot : queue->slots_) {
    KEEL_ASSIGN(slot.commands, context.make_command_buffer(queue->pool_.get()));
    KEEL_ASSIGN(slot.fence, context.make("make a fence", api().vkCreateFence, api().vkDestroyFence,
                                         {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}));
  }
  return queue;
}

void Queue::retire_oldest() noexcept {
  Slot& slot = slots_[retired_++ % kSlots];
  context_.wait(slot.fence.get());
  // After a reset, a driver may signal the fences of work that it has dropped, and report the loss only
  // later.
  if (load<U32>(staging_.mapped() + stamp_offset(slot)) != static_cast<U32>(retired_)) context_.mark_lost();
  std::copy_n(staging_.mapped() + index_of(slot) * kPieceBytes, slot.destination.size(),
              slot.destination.data());
  slot.recording.reset();
}

template <class Record>
Status Queue::submit(Record record) {
  constexpr std::string_view kAction = "record commands";
  if (submitted_ - retired_ == kSlots) retire_oldest();
  KEEL_TRY(context_.health());
  Slot& slot = slots_[submitted_ % kSlots];
  slot.destination = {};
  VkFence fence = slot.fence.get();
  KEEL_TRY(context_.check(api().vkResetFences(context_.device(), 1, &fence), kAction));
  KEEL_TRY(context_.check(api().vkResetCommandBuffer(slot.commands, 0), kAction));
  const VkCommandBufferBeginInfo usage{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                       .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  KEEL_TRY(context_.check(api().vkBeginCommandBuffer(slot.commands, &usage), kAction));
  add_full_barrier(slot.commands);
  record(slot);
  store(staging_.mapped() + stamp_offset(slot), static_cast<U32>(submitted_));
  api().vkCmdFillBuffer(slot.commands, staging_.handle(), stamp_offset(slot), sizeof(U32),
                        static_cast<U32>(submitted_ + 1));
  add_full_barrier(slot.commands);
  KEEL_TRY(context_.check(api().vkEndCommandBuffer(slot.commands), kAction));
  KEEL_TRY(context_.submit(slot.commands, fence));
  ++submitted_;
  return {};
}

template <class Record>
Status Queue::submit_pieces(std::size_t size, Record record) {
  for (std::size_t done = 0; done < size; done += kPieceBytes)
    KEEL_TRY(submit([&](Slot& slot) { record(slot, done, std::min(kPieceBytes, size - done)); }));
  return {};
}

template <class Add>
Status Queue::start(Add add) {
  if (spare_.empty()) spare_.emplace_back();
  Command& command = spare_.front();
  command = {};
  Status started = guarded([&] { return add(command); });
  if (!started.ok()) {
    context_.wait_until_idle();  // The caller may now free what the first submissions use.
    while (retired_ < submitted_) retire_oldest();
    slots_[submitted_ % kSlots].recording.reset();
    return started;
  }
  command.end = submitted_;
  in_flight_.splice(in_flight_.end(), spare_, spare_.begin());
  return {};
}

bool Queue::oldest_finished() {
  const auto has_ended = [&] {
    return api().vkGetFenceStatus(context_.device(), slots_[retired_ % kSlots].fence.get()) != VK_NOT_READY;
  };
  while (retired_ < in_flight_.front().end && has_ended()) retire_oldest();
  return retired_ >= in_flight_.front().end;
}

Status Queue::finish_oldest() {
  while (retired_ < in_flight_.front().end) retire_oldest();
  const gpu::Fault fault = in_flight_.front().fault;
  spare_.splice(spare_.begin(), in_flight_, in_flight_.begin());
  KEEL_TRY(context_.health());
  return fault.run != 0 ? gpu::status_of(fault) : Status();
}

void Queue::move(const Slot& slot, Region region, std::size_t size, bool into_storage, const Buffer& other,
                 std::size_t offset) const {
  const Storage& storage = storage_of(region);
  if (!storage.panels) {
    return into_storage ? add_copy(slot.commands, other, offset, storage.buffer, region.offset, size)
                        : add_copy(slot.commands, storage.buffer, region.offset, other, offset, size);
  }
  const std::array addresses = {storage.buffer.address(), other.address()};
  const gpu::Operand panels{0, {.in_panels = 1}};
  const gpu::Operand canonical{1};
  const gpu::Launch launch =
      gpu::rearrange(into_storage ? panels : canonical, into_storage ? canonical : panels, *storage.panels,
                     region.offset, size, storage.panels->row_bytes());
  const gpu::Arguments arguments = launch.arguments({}, 0);
  const std::size_t block = (2 * index_of(slot) + (into_storage ? 1 : 0)) * Parameters::kMostBytes;
  parameters_.write(block, launch, arguments, {addresses});
  parameters_.dispatch(slot.commands, storage.rearrange, block, 0, launch.groups(arguments));
}

void Queue::move_staged(const Slot& slot, Region region, std::size_t size, bool into_storage) const {
  const std::size_t offset = index_of(slot) * kPieceBytes;
  if (!storage_of(region).panels) return move(slot, region, size, into_storage, staging_, offset);
  if (into_storage) {
    add_copy(slot.commands, staging_, offset, bounce_, 0, size);
    add_full_barrier(slot.commands);
  }
  move(slot, region, size, into_storage, bounce_, 0);
  if (!into_storage) {
    add_full_barrier(slot.commands);
    add_copy(slot.commands, bounce_, 0, staging_, offset, size);
  }
}

Status Queue::write(Region destination, std::span<const std::byte> bytes) {
  return start([&](Command& /*command*/) {
    return submit_pieces(bytes.size(), [&](Slot& slot, std::size_t offset, std::size_t size) {
      std::copy_n(bytes.data() + offset, size, staging_.mapped() + index_of(slot) * kPieceBytes);
      move_staged(slot, advanced(destination, offset), size, true);
    });
  });
}

Status Queue::read(Region source, std::span<std::byte> bytes) {
  return start([&](Command& /*command*/) {
    return submit_pieces(bytes.size(), [&](Slot& slot, std::size_t offset, std::size_t size) {
      slot.destination = bytes.subspan(offset, size);
      move_staged(slot, advanced(source, offset), size, false);
    });
  });
}

Status Queue::copy(Region source, Region destination, std::size_t size) {
  return start([&](Command& /*command*/) {
    if (!storage_of(source).panels && !storage_of(destination).panels && size > 0)
      return submit([&](Slot& slot) {
        move(slot, source, size, false, storage_of(destination).buffer, destination.offset);
      });
    return submit_pieces(size, [&](Slot& slot, std::size_t offset, std::size_t piece) {
      move(slot, advanced(source, offset), piece, false, bounce_, 0);
      add_full_barrier(slot.commands);
      move(slot, advanced(destination, offset), piece, true, bounce_, 0);
    });
  });
}

Status Queue::clear(const Storage& storage) {
  return start([&](Command& /*command*/) {
    return submit([&](Slot& slot) {
      api().vkCmdFillBuffer(slot.commands, storage.buffer.handle(), 0, VK_WHOLE_SIZE, 0);
    });
  });
}

Status Queue::run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) {
  auto& own = static_cast<Program&>(program);
  KEEL_ASSIGN(const std::shared_ptr<const Recording> recording, own.recording_for(workspace, live));
  const Region fault{workspace.storage, own.fault_offset(workspace)};
  std::array<U32, gpu::kFaultRoom / sizeof(U32)> words{};
  for (std::size_t i = 0; i < live.size() && gpu::kFirstLiveWord + i < words.size(); ++i)
    words[gpu::kFirstLiveWord + i] = static_cast<U32>(live[i]);
  return start([&](Command& command) {
    KEEL_TRY(submit([&](Slot& slot) {
      api().vkCmdUpdateBuffer(slot.commands, storage_of(fault).buffer.handle(), fault.offset, sizeof(words),
                              words.data());
    }));
    for (VkCommandBuffer commands : recording->submissions) KEEL_TRY(context_.submit(commands, nullptr));
    return submit([&](Slot& slot) {
      slot.recording = recording;
      slot.destination = std::as_writable_bytes(std::span(&command.fault, 1));
      move_staged(slot, fault, sizeof(gpu::Fault), false);
    });
  });
}

}  // namespace keel::vulkan
