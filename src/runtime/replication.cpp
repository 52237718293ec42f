#include "runtime/replication.h"

#include <cstring>
#include <numeric>

#include "base/errors.h"

namespace keel::engine {

// The job keeps a failure, and reports it when this rank leaves.
Replication::~Replication() { static_cast<void>(announce(Message{Call::kStop})); }

Status Replication::shared(Status outcome) {
  if (job_ && !outcome.ok()) job_->group().cancel(outcome);
  return outcome;
}

Status Replication::broadcast(std::span<std::byte> bytes) {
  return shared(guarded([&] { return job_->group().broadcast(bytes, 0); }));
}

Status Replication::announce(Message message) {
  return job_ && job_->rank() == 0 ? broadcast(std::as_writable_bytes(std::span(&message, 1))) : Status();
}

Status Replication::announce(const BatchPlan& plan) {
  if (!job_) return {};
  packed_.resize(BatchPlan::bytes(plan.live));
  plan.pack(packed_.data());
  KEEL_TRY(announce({.call = Call::kPass, .live = plan.live}));
  return broadcast(packed_);
}

Status Replication::copy(Runtime& runtime, const CacheRange& from, Unit to) {
  KEEL_TRY(announce({Call::kCopy, from, to}));
  return shared(runtime.cache.copy(from, to));
}

Result<std::string> Replication::describe(Runtime& runtime) {
  ByCacheKind<std::size_t> own;
  for (const CacheKind kind : models::kCacheKinds) own[kind] = runtime.cache.slot_bytes(kind);
  std::vector<std::string> texts = {std::string(reinterpret_cast<const char*>(&own), sizeof own) +
                                    runtime.arrangement};
  if (job_) {
    KEEL_TRY(announce(Message{Call::kDescribe}));
    KEEL_ASSIGN(texts, job_->gather(texts.front()));
  }
  slot_bytes_.resize(texts.size());
  std::string all;
  for (std::size_t rank = 0; rank < texts.size(); ++rank) {
    std::memcpy(slot_bytes_[rank].values.data(), texts[rank].data(), sizeof own);
    all += texts[rank];
  }
  return all;
}

std::vector<std::size_t> Replication::widths(const CacheRange& range) const {
  std::vector<std::size_t> all;
  all.reserve(slot_bytes_.size());
  for (const ByCacheKind<std::size_t>& rank : slot_bytes_) all.push_back(rank[range.kind] * range.slots);
  return all;
}

std::size_t Replication::bytes(const CacheRange& range) const {
  const std::vector<std::size_t> parts = widths(range);
  return std::accumulate(parts.begin(), parts.end(), std::size_t{0});
}

Status Replication::read(Runtime& runtime, const CacheRange& range, const HostBuffer& bytes) {
  if (!job_) return runtime.cache.read(range, bytes);
  const std::vector<std::size_t> parts = widths(range);
  KEEL_ASSIGN(const HostBuffer own, HostBuffer::allocate(parts[job_->rank()]));
  KEEL_TRY(announce({Call::kRead, range}));
  return shared(guarded([&]() -> Status {
    KEEL_TRY(runtime.cache.read(range, own));
    return job_->group().all_gather(own.bytes(), 1, parts, {bytes.mutable_data(), bytes.size()});
  }));
}

Status Replication::write(Runtime& runtime, const CacheRange& range, const HostBuffer& bytes) {
  if (!job_) return runtime.cache.write(range, bytes);
  const std::vector<std::size_t> parts = widths(range);
  KEEL_ASSIGN(const HostBuffer all, HostBuffer::allocate(this->bytes(range)));
  std::ranges::copy(bytes.bytes(), all.mutable_data());
  KEEL_TRY(announce({Call::kWrite, range}));
  KEEL_TRY(broadcast({all.mutable_data(), all.size()}));
  const auto rank = static_cast<std::ptrdiff_t>(job_->rank());
  const std::size_t offset = std::accumulate(parts.begin(), parts.begin() + rank, std::size_t{0});
  return shared(runtime.cache.write(range, all.slice(offset, parts[rank])));
}

Status Replication::repeat(Runtime& runtime, const Message& message) {
  if (message.call == Call::kCopy) return copy(runtime, message.range, message.to);
  if (message.call == Call::kDescribe) return describe(runtime).status();
  return message.call == Call::kRead ? read(runtime, message.range, {}) : write(runtime, message.range, {});
}

Status Replication::follow(Runtime& runtime,
                           const std::function<Status(const MicroBatch&, const Status&)>& check) {
  MicroBatch& micro_batch = runtime.micro_batches.front();
  for (Message message;;) {
    KEEL_TRY(broadcast(std::as_writable_bytes(std::span(&message, 1))));
    if (message.call == Call::kStop) return {};
    if (message.call != Call::kPass) {
      KEEL_TRY(repeat(runtime, message));
      continue;
    }
    micro_batch.plan().live = message.live;
    packed_.resize(BatchPlan::bytes(message.live));
    KEEL_TRY(broadcast(packed_));
    micro_batch.plan().unpack(packed_.data());
    KEEL_TRY(micro_batch.compute_inputs());
    KEEL_TRY(check(micro_batch, runtime.runner->run(micro_batch.request())));
  }
}

}  // namespace keel::engine
