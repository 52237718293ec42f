#include "backends/cuda/stream.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/checked.h"
#include "kernels/gpu/launch_list.h"
#include "os/spin.h"

namespace keel::cuda {
namespace {

constexpr std::size_t kRingBytes = 4 * Stream::kPieceBytes;

bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  return std::less()(one.data(), other.data() + other.size()) &&
         std::less()(other.data(), one.data() + one.size());
}

}  // namespace

Result<Stream> Stream::create(Context& context) {
  Stream stream(context);
  KEEL_ASSIGN(stream.handle_,
              StreamHandle::make(context, "create a stream", api().cuStreamCreate, CU_STREAM_NON_BLOCKING));
  KEEL_ASSIGN(stream.ring_,
              PinnedMemory::make(context, "pin host memory", api().cuMemHostAlloc, kRingBytes, 0));
  return stream;
}

std::byte* Stream::pinned(std::uint64_t position) const {
  return static_cast<std::byte*>(ring_.get()) + position % kRingBytes;
}

std::uint64_t Stream::reserve(std::size_t size) {
  if (pending_.empty()) head_ = 0;
  if (head_ % kRingBytes + size > kRingBytes) head_ = round_up(head_, kRingBytes);
  const std::uint64_t position = head_;
  head_ += round_up(size, 64);
  while (!pending_.empty() && head_ - pending_.front().task.position > kRingBytes) settle_oldest();
  return position;
}

Status Stream::mark(Task task) {
  if (spare_.empty()) spare_.emplace_back();
  Mark& next = spare_.front();
  if (!next.passed) {
    KEEL_ASSIGN(next.passed, EventHandle::make(*context_, "create an event", api().cuEventCreate,
                                               CU_EVENT_DISABLE_TIMING));
  }
  KEEL_TRY(context_->check(api().cuEventRecord(next.passed.get(), handle()), "record an event"));
  next.task = task;
  next.ends_command = false;
  pending_.splice(pending_.end(), spare_, spare_.begin());
  is_marked_ = true;
  return {};
}

Status Stream::send(CUdeviceptr destination, std::span<const std::byte> bytes) {
  // An earlier read may have yet to fill these bytes.
  const auto fills_them = [&](const Mark& earlier) { return overlap(earlier.task.destination, bytes); };
  while (std::ranges::any_of(pending_, fills_them)) settle_oldest();
  const std::uint64_t position = reserve(bytes.size());
  std::memcpy(pinned(position), bytes.data(), bytes.size());
  KEEL_TRY(context_->check(api().cuMemcpyHtoDAsync(destination, pinned(position), bytes.size(), handle()),
                           "write to the card"));
  return mark({position});
}

Status Stream::fetch(CUdeviceptr source, std::span<std::byte> bytes) {
  const std::uint64_t position = reserve(bytes.size());
  KEEL_TRY(context_->check(api().cuMemcpyDtoHAsync(pinned(position), source, bytes.size(), handle()),
                           "read from the card"));
  return mark({position, bytes});
}

Status Stream::fetch_fault(CUdeviceptr fault) {
  const std::uint64_t position = reserve(sizeof(gpu::Fault));
  KEEL_TRY(context_->check(api().cuMemcpyDtoHAsync(pinned(position), fault, sizeof(gpu::Fault), handle()),
                           "read a run's outcome"));
  return mark({.position = position, .is_fault = true});
}

Status Stream::wait(CUevent event) {
  constexpr std::string_view kAction = "finish a command";
  if (!partners_) {
    return context_->check(
        event != nullptr ? api().cuEventSynchronize(event) : api().cuStreamSynchronize(handle()), kAction);
  }
  constexpr unsigned kPollsBetweenLooks = 1024;
  unsigned polls = 0;
  CUresult code = CUDA_SUCCESS;
  spin_until([&] {
    if (++polls % kPollsBetweenLooks == 0) partners_->watch();
    code = event != nullptr ? api().cuEventQuery(event) : api().cuStreamQuery(handle());
    return code != CUDA_ERROR_NOT_READY;
  });
  return context_->check(code, kAction);
}

void Stream::settle_oldest() {
  Mark& oldest = pending_.front();
  const Task& task = oldest.task;
  Status outcome = context_->within([&] { return wait(oldest.passed.get()); });
  if (!outcome.ok()) {
    context_->release([&] { return wait(nullptr); });  // The caller may now free what the work uses.
  } else if (partners_ && !partners_->failure().ok()) {
    outcome = partners_->failure();
  } else if (task.is_fault) {
    gpu::Fault fault{};
    std::memcpy(&fault, pinned(task.position), sizeof fault);
    if (fault.run != 0) outcome = gpu::status_of(fault);
  } else {
    std::copy_n(pinned(task.position), task.destination.size(), task.destination.data());
  }
  if (failure_.ok()) failure_ = outcome;
  if (oldest.ends_command) oldest.outcome = std::exchange(failure_, {});
  std::list<Mark>& next = oldest.ends_command ? settled_ : spare_;
  next.splice(next.end(), pending_, pending_.begin());
}

void Stream::forget_unfinished_command() noexcept {
  context_->release([&] { return wait(nullptr); });
  while (!pending_.empty() && !pending_.back().ends_command)
    spare_.splice(spare_.begin(), pending_, std::prev(pending_.end()));
  if (pending_.empty()) failure_ = {};
}

void Stream::keep_pace() {
  constexpr std::size_t kMostMarks = 8;
  while (pending_.size() > kMostMarks) settle_oldest();
}

bool Stream::oldest_finished() {
  if (!settled_.empty()) return true;
  bool finished = true;
  context_->log_failure(context_->within([&] {
    const CUresult code =
        api().cuEventQuery(std::ranges::find_if(pending_, &Mark::ends_command)->passed.get());
    finished = code != CUDA_ERROR_NOT_READY;
    return finished ? context_->check(code, "look at an event") : Status();
  }));
  return finished;
}

Status Stream::finish_oldest() {
  while (settled_.empty()) settle_oldest();
  spare_.splice(spare_.begin(), settled_, settled_.begin());
  return std::exchange(spare_.front().outcome, {});
}

}  // namespace keel::cuda
