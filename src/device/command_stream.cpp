#include "device/command_stream.h"

#include <algorithm>

#include "base/errors.h"
#include "os/threads.h"

namespace keel::detail {
namespace {

/// Any recycled entry may next carry a run, so each has room for this many live sizes.
constexpr std::size_t kTypicalExtents = 4;

backend::Region through(const Tensor& tensor, const ByteRange& range) {
  backend::Region region = region_of(range);
  region.dtype = tensor.type().dtype;
  region.within_block = (range.begin - Access::range(tensor, false).begin) % info(region.dtype).block_bytes;
  return region;
}

}  // namespace

bool Command::conflicts_with(const Command& other) const {
  const ProgramState* own = Access::state(program);
  const auto conflicts = [&](const ByteRange& range) {
    return source_range.conflicts_with(range) || destination_range.conflicts_with(range) ||
           (own != nullptr && own->conflicts_with(range));
  };
  const ProgramState* theirs = Access::state(other.program);
  return conflicts(other.source_range) || conflicts(other.destination_range) ||
         (theirs != nullptr && std::any_of(theirs->ranges.begin(), theirs->ranges.end(), conflicts));
}

void Epoch::fail_from(std::uint64_t serial, const Status& cause) {
  const std::lock_guard lock(mutex_);
  if (cause.ok() || serial >= first_failed_) return;
  first_failed_ = serial;
  cause_ = cause;
}

Status Epoch::outcome(std::uint64_t serial) const {
  const std::lock_guard lock(mutex_);
  return serial >= first_failed_ ? cause_ : Status();
}

void CommandStream::Entry::clear() noexcept {
  command = {};
  after.clear();
  hazards.clear();
  started = false;
}

bool CommandStream::Entry::can_start() const {
  const auto finished = [](const Event& event) { return event.finished(); };
  return std::all_of(after.begin(), after.end(), finished) &&
         std::all_of(hazards.begin(), hazards.end(), finished);
}

Result<std::shared_ptr<CommandStream>> CommandStream::open(std::shared_ptr<DeviceState> device,
                                                           QueueStart start) {
  auto stream = std::make_shared<CommandStream>(std::move(device));
  KEEL_ASSIGN(stream->backend_, not_null(stream->device_->backend->make_queue()));
  stream->epoch_ = std::make_shared<Epoch>();
  stream->epoch_->stream = stream;

  std::vector<CommandStream*>& streams = stream->device_->streams;
  const std::lock_guard lock(stream->device_->submission);
  streams.reserve(streams.size() + 1);
  stream->self_driven_ = start == QueueStart::kAtOnce;
  if (stream->self_driven_) {
    KEEL_ASSIGN(stream->thread_, start_thread([self = stream.get()] { self->serve(); }));
  }
  streams.push_back(stream.get());
  return stream;
}

void CommandStream::close() noexcept {
  Lock lock(mutex_);
  wait_for(lock, submitted_);
  closing_ = true;
  changed_.notify_all();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
  {
    const std::lock_guard submission(device_->submission);
    std::erase(device_->streams, this);
  }
  backend_.reset();
  device_.reset();
}

Event CommandStream::event(std::shared_ptr<Epoch> epoch, std::uint64_t serial) noexcept {
  Event event;
  event.epoch_ = std::move(epoch);
  event.serial_ = serial;
  return event;
}

Event CommandStream::submit(Command command, std::span<const std::int64_t> live,
                            Queue::Events after) noexcept {
  const std::lock_guard submission(device_->submission);
  std::list<Entry> fresh;
  Lock lock(mutex_);
  if (!spare_.empty()) fresh.splice(fresh.end(), spare_, spare_.begin());
  const std::shared_ptr<Epoch> epoch = epoch_;
  lock.unlock();

  const Status prepared = guarded([&] {
    Entry& entry = fresh.empty() ? fresh.emplace_back() : fresh.front();
    entry.command = std::move(command);
    entry.live.reserve(kTypicalExtents);
    entry.after.reserve(2);  // Likewise, it may next be one end of a transfer, in a shared arena.
    entry.live.assign(live.begin(), live.end());
    // The queue's order covers its own events. Waiting for one would drain the backend for nothing.
    std::copy_if(after.begin(), after.end(), std::back_inserter(entry.after),
                 [&](const Event& event) { return event.epoch_ != epoch; });
    for (CommandStream* other : device_->streams) {
      if (other != this) other->add_hazard(entry);
    }
    return Status();
  });
  if (!prepared.ok()) return refuse(prepared);

  lock.lock();
  fresh.front().serial = ++submitted_;
  waiting_.splice(waiting_.end(), fresh);
  if (self_driven_) changed_.notify_all();
  return event(epoch_, submitted_);
}

Event CommandStream::refuse(const Status& cause) noexcept {
  const std::lock_guard lock(mutex_);
  epoch_->fail_from(submitted_ + 1, cause.within(device_->info.name));
  Event refused = event(epoch_, submitted_);
  refused.refusal_ = epoch_->outcome(submitted_ + 1);  // An earlier refusal has the same number, and wins.
  return refused;
}

Event CommandStream::failed_event(const Status& cause) noexcept {
  Event failed;
  failed.refusal_ = cause;
  return failed;
}

/// Makes `later`, a command of another queue, wait for the last of ours that it conflicts with.
void CommandStream::add_hazard(Entry& later) {
  const std::lock_guard lock(mutex_);
  for (const std::list<Entry>* entries : {&waiting_, &in_flight_}) {
    const auto found = std::find_if(entries->rbegin(), entries->rend(), [&](const Entry& entry) {
      return entry.command.conflicts_with(later.command);
    });
    if (found != entries->rend()) return later.hazards.push_back(event(epoch_, found->serial));
  }
}

void CommandStream::wait_for(std::uint64_t serial) noexcept {
  Lock lock(mutex_);
  wait_for(lock, serial);
}

void CommandStream::wait_for(Lock& lock, std::uint64_t serial) {
  while (finished_ < serial) {
    if (self_driven_ || driving_) {
      changed_.wait(lock);
    } else {
      step(lock, serial);
    }
  }
}

bool CommandStream::has_finished(std::uint64_t serial) noexcept {
  const std::lock_guard lock(mutex_);
  return finished_ >= serial;
}

Status CommandStream::finish() noexcept {
  Lock lock(mutex_);
  const std::shared_ptr<Epoch> epoch = epoch_;
  const std::uint64_t last = submitted_;
  wait_for(lock, last);
  return epoch->outcome(last + 1);  // A refusal counts from the next number on.
}

Status CommandStream::reset() noexcept {
  return guarded([&] {
    Lock lock(mutex_);
    while (finished_ < submitted_) wait_for(lock, submitted_);
    if (epoch_->outcome(submitted_ + 1).ok()) return Status();
    auto fresh = std::make_shared<Epoch>();
    fresh->stream = epoch_->stream;
    epoch_ = std::move(fresh);
    return Status();
  });
}

void CommandStream::serve() {
  Lock lock(mutex_);
  while (!closing_) {
    if (finished_ < submitted_) {
      step(lock, submitted_);
    } else {
      changed_.wait(lock);
    }
  }
}

// Commands in flight are retired before the driver blocks on a dependency. So whoever waits for an
// earlier command of this queue is released first, and two queues cannot wait for each other.
void CommandStream::step(Lock& lock, std::uint64_t limit) {
  driving_ = true;
  Entry* next = !waiting_.empty() && waiting_.front().serial <= limit ? &waiting_.front() : nullptr;
  const Entry* oldest = in_flight_.empty() ? nullptr : &in_flight_.front();
  Epoch& epoch = *epoch_;  // Not replaced while a command is unfinished.
  lock.unlock();

  const auto oldest_is_done = [&] {
    const Result<bool> done = guarded([&]() -> Result<bool> { return backend_->oldest_finished(); });
    return !done.ok() || *done;
  };
  if (oldest != nullptr && (next == nullptr || !oldest->started || !next->can_start() || oldest_is_done())) {
    if (oldest->started) {
      epoch.fail_from(oldest->serial,
                      guarded([&] { return backend_->finish_oldest(); }).within(device_->info.name));
      if (trace::enabled()) add_to_trace(*oldest);
    }
    retire_oldest(lock);
  } else {
    // Even a doomed command waits for these: others are ordered behind it in their place.
    for (const Event& hazard : next->hazards) static_cast<void>(hazard.wait());
    for (const Event& dependency : next->after) epoch.fail_from(next->serial, dependency.wait());
    if (epoch.outcome(next->serial).ok()) {
      if (trace::enabled()) next->start_time = trace::now();
      const Status started = guarded([&] { return start(*next); });
      next->started = started.ok();
      epoch.fail_from(next->serial, started.within(device_->info.name));
    }
    lock.lock();
    in_flight_.splice(in_flight_.end(), waiting_, waiting_.begin());
  }
  driving_ = false;
  changed_.notify_all();
}

Status CommandStream::start(Entry& entry) {
  const Command& command = entry.command;
  const backend::Region source = region_of(command.source_range);
  const backend::Region destination = region_of(command.destination_range);
  switch (command.kind) {
    case Command::Kind::kWrite:
      return backend_->write(through(command.destination, command.destination_range), command.host.bytes());
    case Command::Kind::kRead:
      return backend_->read(through(command.source, command.source_range),
                            {command.host.mutable_data(), command.host.size()});
    case Command::Kind::kCopy: return backend_->copy(source, destination, command.source.bytes());
    case Command::Kind::kLink: {
      const ByteRange& range = command.source ? command.source_range : command.destination_range;
      return command.link->start(*backend_, source, destination, range.end - range.begin);
    }
    case Command::Kind::kRun: break;
  }
  return backend_->run(*Access::state(command.program)->backend, destination, entry.live);
}

void CommandStream::add_to_trace(const Entry& finished) {
  constexpr std::array<std::string_view, 5> kNames = {"write", "read", "copy", "exchange", "run"};
  const Command& command = finished.command;
  const bool is_run = command.kind == Command::Kind::kRun;
  const ByteRange& range = command.source ? command.source_range : command.destination_range;
  if (track_ == 0) track_ = trace::add_track(device_->info.name, "queue");
  const std::int64_t begin = std::max(finished.start_time, traced_until_);
  traced_until_ = trace::now();
  trace::add({track_, is_run ? "queue" : "transfer", kNames.at(static_cast<std::size_t>(command.kind)), begin,
              traced_until_, is_run ? 0 : range.end - range.begin});
}

/// Takes the lock. What the command kept alive is released before its event fires, and outside the lock.
void CommandStream::retire_oldest(Lock& lock) {
  std::list<Entry> retired;
  lock.lock();
  retired.splice(retired.end(), in_flight_, in_flight_.begin());
  lock.unlock();
  retired.front().clear();
  lock.lock();
  ++finished_;
  spare_.splice(spare_.end(), retired);
}

}  // namespace keel::detail
