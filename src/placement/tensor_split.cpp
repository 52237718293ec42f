#include "placement/tensor_split.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"

namespace keel::engine {
namespace {

/// Some numbers and a name, as one rank tells the others.
struct RankReport {
  std::array<std::uint64_t, 4> numbers{};
  std::string name;
};

Result<std::vector<RankReport>> gather_reports(comm::Job& job, const RankReport& own) {
  std::string text(sizeof own.numbers, '\0');
  std::memcpy(text.data(), own.numbers.data(), text.size());
  KEEL_ASSIGN(const std::vector<std::string> texts, job.gather(text + own.name));
  std::vector<RankReport> reports;
  for (const std::string& other : texts) {
    RankReport& report = reports.emplace_back(RankReport{{}, other.substr(text.size())});
    std::memcpy(report.numbers.data(), other.data(), text.size());
  }
  return reports;
}

}  // namespace

Status too_many_shares(std::size_t shares, std::size_t devices) {
  return error(kInvalid, "there are {} shares for {} devices. Give one for each device, in their order.",
               shares, devices)
      .with_cause(Cause::kTooManyShares);
}

Result<std::vector<double>> given_shares(const DeviceList& list, std::span<const float> shares) {
  return given_shares(list.job ? list.job->size() : list.listed, shares);
}

Result<std::vector<double>> given_shares(std::size_t count, std::span<const float> shares) {
  const auto is_positive = [](float share) { return share > 0; };
  if (std::ranges::none_of(shares, is_positive)) return std::vector<double>();
  if (shares.size() > count && std::ranges::any_of(shares.subspan(count), is_positive))
    return too_many_shares(shares.size(), count);
  std::vector<double> all(shares.begin(), shares.end());
  all.resize(count);
  return all;
}

Result<std::vector<double>> shares_by_memory(const DeviceList& list, Measure measure) {
  std::vector<RankReport> memories;  // Each device's own limit, and its pool.
  for (const Device& device : std::span(list.devices).first(list.listed)) {
    const DeviceInfo& info = device.info();
    RankReport& memory =
        memories.emplace_back(RankReport{{device.memory_free(), device.pool_free()}, info.memory_pool});
    if (measure == Measure::kCapacity) memory.numbers = {info.memory_limit, info.memory_total};
  }
  if (list.job) {
    if (!memories[0].name.empty())
      memories[0].name += fmt::format(" of rank {}", list.job->neighbours().front());
    KEEL_ASSIGN(memories, gather_reports(*list.job, memories[0]));
  }
  std::map<std::string, std::uint64_t> sharers;
  for (const RankReport& memory : memories) ++sharers[memory.name];
  std::vector<double> shares;
  for (const auto& [bytes, pool] : memories) {
    const std::uint64_t own = std::min(bytes[0], bytes[1] / (pool.empty() ? 1 : sharers[pool]));
    shares.push_back(static_cast<double>(std::max<std::uint64_t>(own, 1)));
  }
  return shares;
}

std::vector<plan::LocalRank> assign_ranks(const DeviceList& list, std::vector<double>& shares) {
  const std::size_t cpu = list.first_cpu();
  if (list.job) return {{list.job->rank(), {0, cpu}}};
  std::vector<plan::LocalRank> local_ranks;
  for (std::size_t device = 0; device < shares.size(); ++device) {
    if (shares[device] > 0) local_ranks.push_back({local_ranks.size(), {device, cpu}});
  }
  std::erase(shares, 0.0);
  return local_ranks;
}

Result<std::vector<plan::Shortage>> find_job_shortages(const DeviceList& list,
                                                       std::span<const plan::Footprint> needs,
                                                       std::uint64_t host_bytes) {
  comm::Job& job = *list.job;
  const std::string& own_pool = list.devices[0].info().memory_pool;
  // A process's pool knows nothing of what its neighbours hold already.
  const auto demand = [&](std::size_t device) {
    return needs[device].total() + list.devices[device].memory_used();
  };
  const std::uint64_t spare_bytes = needs.size() > 1 ? demand(1) : 0;
  KEEL_ASSIGN(const std::vector<RankReport> demands,
              gather_reports(job, {{demand(0), host_bytes + spare_bytes}, own_pool}));
  std::vector<plan::Room> rooms;
  for (const Device& device : list.devices) {
    plan::Room& room = rooms.emplace_back(plan::room_on(device));
    for (const std::size_t other : job.neighbours()) {
      if (other == job.rank() || room.pool.empty()) continue;
      const auto& [bytes, pool] = demands[other];
      room.pool_free -=
          std::min(room.pool_free, (pool == room.pool ? bytes[0] : 0) + (room.pool == "host" ? bytes[1] : 0));
    }
  }
  RankReport lack;
  if (const std::vector<plan::Shortage> own = plan::find_shortages(rooms, needs, host_bytes); !own.empty()) {
    const plan::Footprint& needed = own[0].needed;
    lack = {{needed.weights, needed.state, needed.arena, own[0].free}, list.label(own[0].devices[0])};
  }
  KEEL_ASSIGN(const std::vector<RankReport> lacks, gather_reports(job, lack));
  std::vector<plan::Shortage> shortages;
  for (std::size_t rank = 0; rank < lacks.size() && shortages.empty(); ++rank) {
    const auto& [bytes, device] = lacks[rank];
    if (device.empty()) continue;
    shortages.push_back(
        {{}, {bytes[0], bytes[1], bytes[2]}, bytes[3], fmt::format("{}: {}", job.label(rank), device)});
  }
  return shortages;
}

}  // namespace keel::engine
