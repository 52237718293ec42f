#include "plan/budget.h"

#include <map>

namespace keel::plan {

Room room_on(const Device& device) {
  return {device.memory_free(), device.info().memory_pool, device.pool_free()};
}

std::vector<Shortage> find_shortages(std::span<const Room> rooms, std::span<const Footprint> needs,
                                     std::uint64_t host_bytes) {
  std::map<std::pair<std::string, std::size_t>, std::vector<std::size_t>> pools;
  for (std::size_t device = 0; device < rooms.size(); ++device) {
    pools[{rooms[device].pool, rooms[device].pool.empty() ? device : 0}].push_back(device);
  }
  std::vector<Shortage> shortages;
  for (const auto& [key, members] : pools) {
    Shortage pool{.needed = {.arena = key.first == "host" ? add_bytes(host_bytes, 0) : 0},
                  .free = rooms[members.front()].pool_free};
    std::vector<Shortage> own;
    std::uint64_t own_missing = 0;
    for (const std::size_t device : members) {
      if (needs[device].total() == 0) continue;
      pool.devices.push_back(device);
      pool.needed += needs[device];
      if (needs[device].total() <= rooms[device].free) continue;
      own.push_back({{device}, needs[device], rooms[device].free});
      own_missing = add_bytes(own_missing, own.back().missing());
    }
    if (pool.devices.empty()) pool.devices.push_back(members.front());
    if (pool.needed.total() > pool.free && pool.missing() > own_missing) own = {pool};
    shortages.insert(shortages.end(), own.begin(), own.end());
  }
  return shortages;
}

}  // namespace keel::plan
