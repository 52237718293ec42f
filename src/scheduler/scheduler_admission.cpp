// The part of the scheduler that gives requests their slots and their pages, and takes them away.

#include <algorithm>

#include "keel/base/log.h"
#include "scheduler/scheduler.h"

namespace keel::engine {
namespace {

using enum Request::Phase;

/// Fewer tokens are not worth a wait, or a read from the disk.
constexpr std::int32_t kMinReusedTokens = 32;

}  // namespace

std::ptrdiff_t Scheduler::slots_of(std::uint64_t group) const {
  return std::ranges::count(running_, group, &Request::group);
}

std::ptrdiff_t Scheduler::started_in(std::uint64_t group) const {
  return std::ranges::count_if(running_, [&](const Request& request) {
    return request.group == group && request.phase != kUnstarted;
  });
}

/// Takes the pages of the youngest request whose group has another one with pages, if there is such a
/// request.
bool Scheduler::preempt_a_sibling() {
  const auto youngest = std::find_if(running_.rbegin(), running_.rend(), [&](const Request& request) {
    return request.phase != kUnstarted && started_in(request.group) > 1;
  });
  if (youngest == running_.rend()) return false;
  stop(*youngest);
  ++totals_.preemptions;
  return true;
}

/// The group with the fewest slots goes first, and groups with equally many take turns.
void Scheduler::admit() {
  while (!waiting_.empty()) {
    auto next = waiting_.begin();
    std::ptrdiff_t fewest = slots_of(next->front().group);
    for (auto other = std::next(next); fewest > 0 && other != waiting_.end(); ++other) {
      if (const std::ptrdiff_t slots = slots_of(other->front().group); slots < fewest)
        std::tie(next, fewest) = std::pair(other, slots);
    }
    if (running_.size() == slots_.size() && !free_a_slot_for(next->front().group)) return;
    const auto slot = std::ranges::find(slots_, nullptr);
    *slot = &next->front();
    next->front().sequence = static_cast<std::int32_t>(slot - slots_.begin());
    running_.splice(running_.end(), *next, next->begin());
    if (next->empty()) {
      waiting_.erase(next);
    } else {
      waiting_.splice(waiting_.end(), waiting_, next);
    }
  }
}

/// Takes the slot of the youngest request whose group would still have as many as this one.
bool Scheduler::free_a_slot_for(std::uint64_t group) {
  const std::ptrdiff_t enough = slots_of(group) + 2;
  const auto youngest = std::find_if(running_.rbegin(), running_.rend(), [&](const Request& request) {
    return slots_of(request.group) >= enough;
  });
  if (youngest == running_.rend()) return false;
  auto queue = std::ranges::find_if(
      waiting_, [&](const RequestList& each) { return each.front().group == youngest->group; });
  if (queue == waiting_.end()) queue = waiting_.emplace(waiting_.end());
  if (youngest->phase != kUnstarted) ++totals_.preemptions;
  stop(*youngest);
  slots_[youngest->sequence] = nullptr;
  queue->splice(queue->begin(), running_, std::prev(youngest.base()));
  return true;
}

/// Requests start in the order of their age, so that short ones cannot keep a long one out of the pool for
/// ever. But a client that has pages already keeps nobody out, and gives way to one that has none.
Status Scheduler::start_requests() {
  bool has_room = true;
  for (Request& request : running_) {
    if (std::exchange(request.looks_again, false) && request.phase == kRunning)
      cache().resume(request.sequence, request.scope, cache().match(request.scope, request.reusable()),
                     request.number);
    if (request.phase != kUnstarted || !has_room || !fits(request)) continue;
    const CacheManager::Match match = cache().match(request.scope, request.reusable());
    if (waits_for_another(request, match)) continue;
    Status started = guarded([&] { return start(request, match); });
    while (started.ok() && request.phase == kUnstarted && started_in(request.group) == 0 &&
           preempt_a_sibling())
      started = guarded([&] { return start(request, cache().match(request.scope, request.reusable())); });
    if (request.phase == kUnstarted) cache().release(request.sequence);
    has_room = started_in(request.group) > 0;
    KEEL_TRY(started);
  }
  return {};
}

/// Whether another request is about to compute much more of this prompt than the cache has. That one then
/// leaves a checkpoint where the two part.
bool Scheduler::waits_for_another(Request& request, const CacheManager::Match& match) {
  const std::int32_t worthwhile = match.point.position + (request.has_waited ? 1 : kMinReusedTokens);
  for (Request& other : running_) {
    if (other.phase == kUnstarted || !fits(other) || other.scope != request.scope || uncomputed(other) <= 1)
      continue;
    const std::span<const Token> tokens = other.reusable();
    const auto common =
        static_cast<std::int32_t>(std::ranges::mismatch(tokens, request.reusable()).in1 - tokens.begin());
    if (common < worthwhile || common <= cache().position(other.sequence)) continue;
    other.checkpoints.add_turn(common);
    request.has_waited = true;
    return true;
  }
  return false;
}

/// Leaves the request unstarted if the pool has no room for it.
Status Scheduler::start(Request& request, const CacheManager::Match& match) {
  cache().resume(request.sequence, request.scope, match, request.number);
  if (pages_short() + cache().pages_needed(request.sequence, std::ssize(request.task.tokens())) > 0)
    return {};
  // Where two conversations have parted, a third is likely to.
  if (match.common > match.point.position + kAnswerInterval) request.checkpoints.add_turn(match.common);

  if (store_ && request.scope.keeps()) {
    KEEL_ASSIGN(request.on_disk, store_->start(request.sequence, request.scope));
    KEEL_ASSIGN(request.restoration,
                store_->find(*request.on_disk, request.reusable(), match.point.position + kMinReusedTokens));
  }
  if (request.restoration) {
    cache().begin_restoring(request.sequence);
    request.phase = kRestoring;
  } else {
    start_running(request);
  }
  return {};
}

void Scheduler::start_running(Request& request) {
  const std::int32_t position = cache().position(request.sequence);
  request.phase = kRunning;
  request.restoration.reset();
  if (!request.reused) request.reused = position;
  if (request.on_disk) request.on_disk->reused = position;
  if (!request.scope.keeps() || !cache().layout().spec.needs_checkpoints()) return;
  for (const std::int32_t turn : request.checkpoints.turns()) {
    if (turn < position) cache().renew_checkpoint(request.sequence, turn);
  }
  if (takes_checkpoints()) cache().checkpoint(request.sequence, CheckpointKind::kTurn);
}

/// How many pages the started requests lack for the tokens that they have so far. It is negative if some are
/// left.
std::int64_t Scheduler::pages_short() const {
  std::int64_t needed = 0;
  for (const Request& request : running_) {
    if (request.phase != kUnstarted && fits(request))
      needed += cache().pages_needed(request.sequence, std::ssize(request.task.tokens()));
  }
  return needed - cache().pages_available();
}

/// Preempts the further answers of clients, and then the youngest requests. The oldest always fits, as the
/// pool holds a sequence of the full length.
void Scheduler::keep_within_pool() {
  while (pages_short() > 0 && preempt_a_sibling()) continue;
  for (auto request = running_.rbegin(); request != running_.rend() && pages_short() > 0; ++request) {
    if (request->phase == kUnstarted) continue;
    stop(*request);
    ++totals_.preemptions;
  }
}

void Scheduler::stop(Request& request) {
  if (request.phase == kRunning && request.scope.keeps() && takes_checkpoints())
    cache().checkpoint(request.sequence, CheckpointKind::kTurn);
  cache().release(request.sequence);
  if (speculator_) speculator_->release(request);
  request.phase = kUnstarted;
  request.on_disk.reset();
  request.restoration.reset();
}

/// A prompt that cannot be saved is only a later miss.
void Scheduler::save(Request& request, PromptStore::Saving saving) {
  if (request.phase != kRunning || !request.on_disk || cache().position(request.sequence) < kMinReusedTokens)
    return;
  const Status saved = guarded([&] {
    return store_->save(*request.on_disk, request.task.tokens(), request.checkpoints.turns(), saving);
  });
  if (saved.ok()) return;
  request.on_disk.reset();
  log_failure(LogLevel::kWarning, saved.within("a prompt is not cached on disk"));
}

void Scheduler::release_ended() {
  const bool holds_nobody_up = waiting_.empty() && std::ranges::all_of(running_, &Request::has_ended);
  for (Request& request : running_) {
    if (!request.has_ended) continue;
    save(request, holds_nobody_up ? PromptStore::Saving::kEndPatiently : PromptStore::Saving::kEnd);
    stop(request);
    slots_[request.sequence] = nullptr;
  }
  running_.remove_if([](const Request& request) { return request.has_ended; });
}

}  // namespace keel::engine
