#include "runtime/cache_tensors.h"

#include <utility>

#include "base/checked.h"
#include "base/errors.h"

namespace keel::engine {
namespace {

/// A tensor split gives its parts of a state names of their own.
std::string whole_name(const Proposal& proposal, const std::string& name) {
  for (const plan::RankPlan& rank : proposal.ranks) {
    const std::map<std::string, plan::Slice>& slices = rank.shards.back().slices;
    if (const auto found = slices.find(name); found != slices.end()) return found->second.whole.name;
  }
  return name;
}

}  // namespace

std::size_t CacheTensors::Part::row_bytes() const {
  return tensor.type().bytes() / static_cast<std::size_t>(tensor.type().shape[0]);
}

std::size_t CacheTensors::Part::slot_bytes() const {
  return ceil_div<std::size_t>(row_bytes(), slots_per_row);
}

Result<Tensor> CacheTensors::Part::view(const CacheRange& range) const {
  TensorType type = tensor.type();
  type.shape[0] = range.slots / slots_per_row;
  const auto first =
      static_cast<std::size_t>(range.unit * models::slots_per_unit(range.kind) / slots_per_row);
  return tensor.view(type, first * row_bytes());
}

CacheTensors::CacheTensors(const ContextPlan& plan, const exec::TensorStore& state,
                           std::vector<Device> devices)
    : devices_(std::move(devices)), queues_(devices_.size()) {
  for (const auto& [place, tensor] : state) {
    const models::CacheInfo& info = plan.pass.caches.at(whole_name(plan.proposal, place.second));
    parts_[info.kind].push_back({place.first, tensor, info.slots_per_row});
  }
}

std::size_t CacheTensors::slot_bytes(CacheKind kind) const {
  std::size_t total = 0;
  for (const Part& part : parts_[kind]) total += part.slot_bytes();
  return total;
}

template <class Submit>
Status CacheTensors::transfer(const CacheRange& range, Submit submit) {
  Status outcome = guarded([&]() -> Status {
    std::size_t offset = 0;
    for (const Part& part : parts_[range.kind]) {
      const std::size_t start = std::exchange(offset, offset + part.slot_bytes() * range.slots);
      if (range.slots < part.slots_per_row) continue;
      std::optional<Queue>& queue = queues_[part.device];
      if (!queue) {
        KEEL_ASSIGN(queue, devices_[part.device].make_queue(QueueStart::kOnWait));
      }
      KEEL_ASSIGN(const Tensor view, part.view(range));
      KEEL_TRY(submit(*queue, part, view, start));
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
  return transfer(from,
                  [&](Queue& queue, const Part& part, const Tensor& view, std::size_t /*offset*/) -> Status {
                    KEEL_ASSIGN(const Tensor destination, part.view({from.kind, to, from.slots}));
                    queue.copy(view, destination);
                    return {};
                  });
}

Status CacheTensors::read(const CacheRange& range, const HostBuffer& bytes) {
  return transfer(range, [&](Queue& queue, const Part& /*part*/, const Tensor& view, std::size_t offset) {
    queue.read(view, 0, bytes.slice(offset, view.type().bytes()));
    return Status();
  });
}

Status CacheTensors::write(const CacheRange& range, const HostBuffer& bytes) {
  return transfer(range, [&](Queue& queue, const Part& /*part*/, const Tensor& view, std::size_t offset) {
    queue.write(view, 0, bytes.slice(offset, view.type().bytes()));
    return Status();
  });
}

}  // namespace keel::engine
