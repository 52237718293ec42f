#include "runtime/cache_tensors.h"

#include "base/errors.h"

namespace keel::engine {
namespace {

/// A tensor split gives its parts of a state names of their own.
const std::string& whole_name(const Proposal& proposal, const std::string& name) {
  for (const plan::RankPlan& rank : proposal.ranks) {
    const std::map<std::string, plan::Slice>& slices = rank.shards.back().slices;
    if (const auto found = slices.find(name); found != slices.end()) return found->second.whole.name;
  }
  return name;
}

std::size_t bytes_per_slot(const Tensor& tensor) {
  return tensor.type().bytes() / static_cast<std::size_t>(tensor.type().shape[0]);
}

Result<Tensor> view_of(const Tensor& tensor, const CacheRange& range) {
  TensorType type = tensor.type();
  type.shape[0] = range.slots;
  const auto first = static_cast<std::size_t>(range.unit * models::slots_per_unit(range.kind));
  return tensor.view(type, first * bytes_per_slot(tensor));
}

}  // namespace

CacheTensors::CacheTensors(const ContextPlan& plan, const exec::TensorStore& state,
                           std::vector<Device> devices)
    : devices_(std::move(devices)), queues_(devices_.size()) {
  for (const auto& [place, tensor] : state)
    parts_[plan.pass.caches.at(whole_name(plan.proposal, place.second))].push_back({place.first, tensor});
}

std::size_t CacheTensors::slot_bytes(CacheKind kind) const {
  std::size_t total = 0;
  for (const Part& part : parts_[kind]) total += bytes_per_slot(part.tensor);
  return total;
}

template <class Submit>
Status CacheTensors::transfer(const CacheRange& range, Submit submit) {
  Status outcome = guarded([&]() -> Status {
    std::size_t offset = 0;
    for (const auto& [device, tensor] : parts_[range.kind]) {
      std::optional<Queue>& queue = queues_[device];
      if (!queue) {
        KEEL_ASSIGN(queue, devices_[device].make_queue(QueueStart::kOnWait));
      }
      KEEL_ASSIGN(const Tensor view, view_of(tensor, range));
      KEEL_TRY(submit(*queue, tensor, view, offset));
      offset += view.type().bytes();
    }
    return {};
  });
  for (std::optional<Queue>& queue : queues_) {
    const Status finished = queue ? queue->finish() : Status();
    if (!finished.ok()) queue.reset();
    if (outcome.ok()) outcome = finished;
  }
  return outcome;
}

Status CacheTensors::copy(const CacheRange& from, Unit to) {
  return transfer(
      from, [&](Queue& queue, const Tensor& whole, const Tensor& view, std::size_t /*offset*/) -> Status {
        KEEL_ASSIGN(const Tensor destination, view_of(whole, {from.kind, to, from.slots}));
        queue.copy(view, destination);
        return {};
      });
}

Status CacheTensors::read(const CacheRange& range, const HostBuffer& bytes) {
  return transfer(range, [&](Queue& queue, const Tensor& /*whole*/, const Tensor& view, std::size_t offset) {
    queue.read(view, 0, bytes.slice(offset, view.type().bytes()));
    return Status();
  });
}

Status CacheTensors::write(const CacheRange& range, const HostBuffer& bytes) {
  return transfer(range, [&](Queue& queue, const Tensor& /*whole*/, const Tensor& view, std::size_t offset) {
    queue.write(view, 0, bytes.slice(offset, view.type().bytes()));
    return Status();
  });
}

}  // namespace keel::engine
