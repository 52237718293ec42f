#include "base/checked.h"
#include "base/errors.h"
#include "device/command_stream.h"

namespace keel {
namespace {

using detail::Access;
using detail::ByteRange;
using detail::Command;
using detail::DeviceState;

constexpr std::size_t kWorkspaceAlignment = 64;

Result<ByteRange> part_of(const Tensor& tensor, std::size_t offset, std::size_t size, bool written,
                          const DeviceState& device) {
  KEEL_TRY(check_owner(tensor, device));
  if (!range_fits(offset, size, tensor.bytes())) {
    return error(StatusCode::kOutOfRange, "{} bytes at offset {} do not fit in {} ({} bytes)", size, offset,
                 to_string(tensor.type()), tensor.bytes());
  }
  ByteRange range = Access::range(tensor, written);
  range.begin += offset;
  range.end = range.begin + size;
  return range;
}

Status check_live_sizes(const detail::ProgramState& program, std::span<const std::int64_t> live) {
  if (live.size() != program.capacities.size()) {
    return error(kInvalid, "the graph has {} extents, but {} live sizes were given",
                 program.capacities.size(), live.size());
  }
  for (std::size_t i = 0; i < live.size(); ++i) {
    if (live[i] >= 0 && live[i] <= program.capacities[i]) continue;
    return error(StatusCode::kOutOfRange, "the live size {} of extent {} is outside 0 to {}", live[i], i,
                 program.capacities[i]);
  }
  return {};
}

Result<ByteRange> workspace_range(const detail::ProgramState& program, const Tensor& workspace) {
  const std::size_t needed = program.workspace_bytes;
  if (needed == 0) return ByteRange{};
  if (workspace.bytes() < needed) {
    return error(kInvalid, "the workspace has {} bytes, but {} are needed", workspace.bytes(), needed);
  }
  KEEL_ASSIGN(const ByteRange range, part_of(workspace, 0, needed, true, *program.device));
  if (!range.storage->plain || range.begin % kWorkspaceAlignment != 0) {
    return error(kInvalid, "the workspace must be plain storage at an offset that is a multiple of 64");
  }
  if (program.conflicts_with(range))
    return error(kInvalid, "the workspace overlaps one of the program's tensors");
  return range;
}

Status moved_from() { return {kInvalid, "this queue has been moved from"}; }

/// Queues the command that `make` checks and returns, or its refusal.
template <class Make>
Event submit(detail::CommandStream* stream, std::string_view verb, std::span<const std::int64_t> live,
             Queue::Events after, Make make) noexcept {
  if (stream == nullptr) return detail::CommandStream::failed_event(moved_from());
  Result<Command> command = guarded([&]() -> Result<Command> { return make(stream->device()); });
  return command.ok() ? stream->submit(*std::move(command), live, after)
                      : stream->refuse(command.status().within(verb));
}

}  // namespace

Status Event::wait() const noexcept {
  if (!epoch_) return refusal_;
  if (const auto stream = epoch_->stream.lock()) stream->wait_for(serial_);
  KEEL_TRY(epoch_->outcome(serial_));
  return refusal_;
}

bool Event::finished() const noexcept {
  const auto stream = epoch_ ? epoch_->stream.lock() : nullptr;
  return !stream || stream->has_finished(serial_);
}

Queue& Queue::operator=(Queue&& other) noexcept {
  const Queue replaced(std::exchange(stream_, std::exchange(other.stream_, nullptr)));
  return *this;
}

Queue::~Queue() {
  if (stream_) stream_->close();
}

Event Queue::write(const Tensor& destination, std::size_t offset, HostBuffer source, Events after) noexcept {
  return submit(stream_.get(), "cannot write", {}, after, [&](const DeviceState& device) -> Result<Command> {
    Command command{.kind = Command::Kind::kWrite, .destination = destination, .host = std::move(source)};
    KEEL_ASSIGN(command.destination_range, part_of(destination, offset, command.host.size(), true, device));
    return command;
  });
}

Event Queue::read(const Tensor& source, std::size_t offset, HostBuffer destination, Events after) noexcept {
  return submit(stream_.get(), "cannot read", {}, after, [&](const DeviceState& device) -> Result<Command> {
    if (destination.size() > 0 && !destination.writable())
      return error(kInvalid, "the host buffer is read-only");
    Command command{.kind = Command::Kind::kRead, .source = source, .host = std::move(destination)};
    KEEL_ASSIGN(command.source_range, part_of(source, offset, command.host.size(), false, device));
    return command;
  });
}

Event Queue::copy(const Tensor& source, const Tensor& destination, Events after) noexcept {
  return submit(stream_.get(), "cannot copy", {}, after, [&](const DeviceState& device) -> Result<Command> {
    Command command{.kind = Command::Kind::kCopy, .source = source, .destination = destination};
    KEEL_ASSIGN(command.source_range, part_of(source, 0, source.bytes(), false, device));
    KEEL_ASSIGN(command.destination_range, part_of(destination, 0, destination.bytes(), true, device));
    if (source.bytes() != destination.bytes()) {
      return error(kInvalid, "{} and {} differ in size", to_string(source.type()),
                   to_string(destination.type()));
    }
    if (command.source_range.overlaps(command.destination_range))
      return error(kInvalid, "the tensors overlap");
    return command;
  });
}

Event Queue::run(const Program& program, const Tensor& workspace, std::span<const std::int64_t> live,
                 Events after) noexcept {
  return submit(stream_.get(), "cannot run", live, after, [&](const DeviceState& device) -> Result<Command> {
    const detail::ProgramState* state = Access::state(program);
    if (state == nullptr) return error(kInvalid, "the program is null");
    if (state->device.get() != &device) {
      return error(kInvalid, "the program belongs to another device ({})", state->device->info.name);
    }
    KEEL_TRY(check_live_sizes(*state, live));
    Command command{.kind = Command::Kind::kRun, .destination = workspace, .program = program};
    KEEL_ASSIGN(command.destination_range, workspace_range(*state, workspace));
    return command;
  });
}

Event use_link(Queue& queue, std::shared_ptr<backend::Link> link, const Tensor& source,
               const Tensor& destination, std::size_t size, Queue::Events after) noexcept {
  const auto make = [&](const DeviceState& device) -> Result<Command> {
    Command command{
        .kind = Command::Kind::kLink, .source = source, .destination = destination, .link = std::move(link)};
    if (source) {
      KEEL_ASSIGN(command.source_range, part_of(source, 0, size, false, device));
    }
    if (destination) {
      KEEL_ASSIGN(command.destination_range, part_of(destination, 0, size, true, device));
    }
    return command;
  };
  return submit(Access::stream(queue), "cannot reach another device", {}, after, make);
}

Status Queue::finish() noexcept { return stream_ ? stream_->finish() : moved_from(); }

Status Queue::reset() noexcept { return stream_ ? stream_->reset() : moved_from(); }

}  // namespace keel
