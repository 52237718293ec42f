#include "backends/opencl/queue.h"

#include <algorithm>

#include "base/errors.h"
#include "kernels/gpu/panels.h"

namespace keel::opencl {
namespace {

using backend::Region;

constexpr std::size_t kMostStagingBytes = std::size_t{4} << 20;

/// CL_COMPLETE, something greater while it is under way, or a negative error.
cl_int state_of(cl_event event) {
  cl_int state = CL_COMPLETE;
  const cl_int code =
      api().clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr);
  return code == CL_SUCCESS ? state : code;
}

Status enqueue_zeros(cl_command_queue queue, cl_mem buffer, std::size_t size) {
  constexpr std::array<std::byte, 16> kZeros{};
  const std::size_t pattern = std::min(size & -size, kZeros.size());  // It must divide the size.
  return check(api().clEnqueueFillBuffer(queue, buffer, kZeros.data(), pattern, 0, size, 0, nullptr, nullptr),
               "clear a buffer");
}

/// Also advances the index.
template <class T>
Status set_argument(const Kernel& kernel, cl_uint& index, const T& value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a buffer is passed as its handle.
  return check(
      api().clSetKernelArg(kernel.handle.get(), index++, sizeof(T), static_cast<const void*>(&value)),
      "set a kernel's argument");
}

}  // namespace

Result<std::unique_ptr<Queue>> Queue::create(Context& context) {
  cl_int code = CL_SUCCESS;
  QueueHandle handle(api().clCreateCommandQueue(context.handle.get(), context.hardware.id, 0, &code));
  KEEL_TRY(check(code, "create a queue"));
  KEEL_ASSIGN(BufferHandle fault, context.make_buffer(sizeof(gpu::Fault)));
  KEEL_TRY(enqueue_zeros(handle.get(), fault.get(), sizeof(gpu::Fault)));
  KEEL_TRY(check(api().clFinish(handle.get()), "clear a buffer"));
  return std::make_unique<Queue>(context, std::move(handle), std::move(fault));
}

// The front end orders the uses of a byte range. OpenCL asks for more: while one queue changes a buffer, no
// other may use any part of it.
Status Queue::wait_for_other_queues(const Storage* storage) {
  if (storage == nullptr || storage->last_queue == this || !storage->last_use) return {};
  cl_event use = storage->last_use.get();
  if (state_of(use) <= CL_COMPLETE) return {};
  return check(api().clEnqueueBarrierWithWaitList(handle_.get(), 1, &use, nullptr), "order two queues");
}

void Queue::record_use(Storage* storage, cl_event done) {
  if (storage == nullptr || storage->last_use.get() == done) return;
  api().clRetainEvent(done);
  storage->last_use.reset(done);
  storage->last_queue = this;
}

template <class Enqueue>
Status Queue::submit(std::span<Storage* const> storages, Storage* another, Enqueue enqueue) {
  if (spare_.empty()) spare_.emplace_back();
  Command& command = spare_.front();
  command = {};
  const std::lock_guard lock(context_.submission);
  Status started = guarded([&] {
    for (const Storage* storage : storages) KEEL_TRY(wait_for_other_queues(storage));
    KEEL_TRY(wait_for_other_queues(another));
    KEEL_TRY(enqueue(command));
    cl_event done = nullptr;
    KEEL_TRY(check(api().clEnqueueMarkerWithWaitList(handle_.get(), 0, nullptr, &done), "queue a command"));
    command.done.reset(done);
    return check(api().clFlush(handle_.get()), "start a command");
  });
  if (!started.ok()) {
    api().clFinish(handle_.get());  // The caller may now free what the first steps use.
    return started;
  }
  for (Storage* storage : storages) record_use(storage, command.done.get());
  record_use(another, command.done.get());
  in_flight_.splice(in_flight_.end(), spare_, spare_.begin());
  return {};
}

bool Queue::oldest_finished() { return state_of(in_flight_.front().done.get()) <= CL_COMPLETE; }

Status Queue::finish_oldest() {
  spare_.splice(spare_.begin(), in_flight_, in_flight_.begin());
  Command& command = spare_.front();
  const EventHandle done = std::move(command.done);
  cl_event event = done.get();
  if (const cl_int code = api().clWaitForEvents(1, &event); code != CL_SUCCESS) {
    api().clFinish(handle_.get());
    const cl_int cause = state_of(event);
    return check(cause < 0 ? cause : code, "finish a command");
  }
  return command.run != 0 && command.fault.run == command.run ? gpu::status_of(command.fault) : Status();
}

Status Queue::launch(const Kernel& kernel, const Buffers& buffers, const gpu::Arguments& arguments,
                     std::size_t groups) {
  cl_uint index = 0;
  for (cl_mem buffer : buffers) KEEL_TRY(set_argument(kernel, index, buffer));
  KEEL_TRY(set_argument(kernel, index, fault_.get()));
  KEEL_TRY(set_argument(kernel, index, arguments));
  const std::size_t items = groups * kernel.group;
  return check(api().clEnqueueNDRangeKernel(handle_.get(), kernel.handle.get(), 1, nullptr, &items,
                                            &kernel.group, 0, nullptr, nullptr),
               "launch a kernel");
}

template <class Move>
Status Queue::in_staged_pieces(std::size_t size, Move move) {
  const std::size_t piece = std::min({size, kMostStagingBytes, context_.hardware.limits.allocation_bytes});
  if (staging_bytes_ < piece) {  // The driver keeps the old one for the commands that use it.
    KEEL_ASSIGN(staging_, context_.make_buffer(piece));
    staging_bytes_ = piece;
  }
  for (std::size_t done = 0; done < size; done += piece) KEEL_TRY(move(done, std::min(piece, size - done)));
  return {};
}

Status Queue::stage(Region region, std::size_t offset, std::size_t size, bool back) {
  const Storage& storage = storage_of(region);
  const std::size_t begin = region.offset + offset;
  cl_mem from = back ? staging_.get() : storage.buffer.get();
  cl_mem to = back ? storage.buffer.get() : staging_.get();
  if (!storage.panels) {
    return check(api().clEnqueueCopyBuffer(handle_.get(), from, to, back ? 0 : begin, back ? begin : 0, size,
                                           0, nullptr, nullptr),
                 "copy between buffers");
  }
  const gpu::Launch moving = gpu::rearrange({.view = {.in_panels = back}}, {.view = {.in_panels = !back}},
                                            *storage.panels, begin, size, storage.panels->row_bytes());
  const gpu::Arguments arguments = moving.arguments({}, 0);
  return launch(*storage.rearrange, {to, from}, arguments, moving.groups(arguments));
}

Status Queue::write(Region destination, std::span<const std::byte> bytes) {
  Storage& storage = storage_of(destination);
  const auto send = [&](cl_mem buffer, std::size_t offset, std::span<const std::byte> part) {
    if (part.empty()) return Status();
    return check(api().clEnqueueWriteBuffer(handle_.get(), buffer, CL_FALSE, offset, part.size(), part.data(),
                                            0, nullptr, nullptr),
                 "write to a buffer");
  };
  return submit({}, &storage, [&](Command& /*command*/) {
    if (!storage.panels) return send(storage.buffer.get(), destination.offset, bytes);
    return in_staged_pieces(bytes.size(), [&](std::size_t offset, std::size_t size) {
      KEEL_TRY(send(staging_.get(), 0, bytes.subspan(offset, size)));
      return stage(destination, offset, size, true);
    });
  });
}

Status Queue::read(Region source, std::span<std::byte> bytes) {
  Storage& storage = storage_of(source);
  const auto fetch = [&](cl_mem buffer, std::size_t offset, std::span<std::byte> part) {
    if (part.empty()) return Status();
    return check(api().clEnqueueReadBuffer(handle_.get(), buffer, CL_FALSE, offset, part.size(), part.data(),
                                           0, nullptr, nullptr),
                 "read a buffer");
  };
  return submit({}, &storage, [&](Command& /*command*/) {
    if (!storage.panels) return fetch(storage.buffer.get(), source.offset, bytes);
    return in_staged_pieces(bytes.size(), [&](std::size_t offset, std::size_t size) {
      KEEL_TRY(stage(source, offset, size, false));
      return fetch(staging_.get(), 0, bytes.subspan(offset, size));
    });
  });
}

Status Queue::copy(Region source, Region destination, std::size_t size) {
  Storage* const from = &storage_of(source);
  Storage* const to = &storage_of(destination);
  return submit({&from, 1}, to, [&](Command& /*command*/) {
    if (!from->panels && !to->panels) {
      return check(api().clEnqueueCopyBuffer(handle_.get(), from->buffer.get(), to->buffer.get(),
                                             source.offset, destination.offset, size, 0, nullptr, nullptr),
                   "copy between buffers");
    }
    return in_staged_pieces(size, [&](std::size_t offset, std::size_t piece) {
      KEEL_TRY(stage(source, offset, piece, false));
      return stage(destination, offset, piece, true);
    });
  });
}

Status Queue::clear(Storage& storage, std::size_t size) {
  return submit({}, &storage, [&](Command& /*command*/) {
    return enqueue_zeros(handle_.get(), storage.buffer.get(), size);
  });
}

Status Queue::run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) {
  const auto& own = static_cast<const Program&>(program);
  auto* const scratch = static_cast<Storage*>(workspace.storage);
  const auto buffer_of = [&](const gpu::Operand& operand) -> cl_mem {
    if (operand.buffer == gpu::Operand::kAbsent) return nullptr;
    return (operand.buffer == gpu::Operand::kWorkspace
                ? scratch
                : own.storages[static_cast<std::size_t>(operand.buffer)])
        ->buffer.get();
  };
  return submit(own.storages, scratch, [&](Command& command) {
    command.run = runs_ = std::max(runs_ + 1, 1U);
    for (std::size_t i = 0; i < own.kernels.size(); ++i) {
      const gpu::Launch& step = own.launch_list.launches[i];
      gpu::Arguments arguments = step.arguments(live, workspace.offset);
      arguments.run = command.run;
      const std::size_t groups = step.groups(arguments);
      if (groups == 0) continue;
      Buffers buffers{};
      std::transform(step.operands.begin(), step.operands.end(), buffers.begin(), buffer_of);
      const Kernel& kernel = *own.kernels[i];
      auto index = static_cast<cl_uint>(buffers.size() + 2);
      for (const gpu::Operand& operand : step.more) {
        KEEL_TRY(set_argument(kernel, index, buffer_of(operand)));
        KEEL_TRY(set_argument(kernel, index, operand.live_view(live, workspace.offset)));
      }
      for (const gpu::Operand& operand : step.strips) {
        KEEL_TRY(set_argument(kernel, index, buffer_of(operand)));
        KEEL_TRY(set_argument(kernel, index, operand.strip(workspace.offset)));
      }
      KEEL_TRY(launch(kernel, buffers, arguments, groups));
    }
    return check(api().clEnqueueReadBuffer(handle_.get(), fault_.get(), CL_FALSE, 0, sizeof(gpu::Fault),
                                           &command.fault, 0, nullptr, nullptr),
                 "read a run's outcome");
  });
}

}  // namespace keel::opencl
