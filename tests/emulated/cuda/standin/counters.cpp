#include "counters.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "blocks.h"
#include "control.h"

namespace keel::standin {

bool is_counting = false;

namespace {

constexpr std::uint64_t kSectorBytes = 32;

struct Counting {
  std::vector<LaunchCount> launches;
  /// The addresses of the current launch's x, which its kernel loads in the same way as weights.
  std::pair<std::uint64_t, std::uint64_t> x;
  std::unordered_set<std::uint64_t> sectors;  ///< Of the current block.
  std::array<std::map<unsigned, std::uint64_t>, kMostThreads>
      weights;  ///< Of its threads, by the number of tiles.
} counting;

}  // namespace

void start_counting() {
  counting.launches.clear();
  is_counting = true;
}

std::vector<LaunchCount> stop_counting() {
  is_counting = false;
  return std::exchange(counting.launches, {});
}

void count_launch(std::string_view kernel, const cuda::Parameters& parameters, unsigned blocks) {
  counting.launches.push_back({.kernel = std::string(kernel), .blocks = blocks});
  const gpu::View& x = parameters.args.b;
  const std::uint64_t start = (parameters.buffers[cuda::kRoundedX] + x.offset) ^ position.address_tag;
  counting.x = {start, start + (x.in_panels != 0 ? 0 : sizeof(float) * x.shape[1] * x.shape[2] * x.shape[3])};
}

void count_load(const void* address) {
  const auto at = reinterpret_cast<std::uint64_t>(address);
  if (at < counting.x.first || at >= counting.x.second) counting.sectors.insert(at / kSectorBytes);
}

void count_weights(unsigned weights, unsigned tiles) {
  counting.weights[position.thread.x][tiles] += weights;
}

void finish_block() {
  LaunchCount& launch = counting.launches.back();
  launch.weight_bytes += kSectorBytes * counting.sectors.size();
  counting.sectors.clear();
  // A warp runs for as long as its busiest lane.
  for (unsigned first = 0; first < kMostThreads; first += cuda::kWarp) {
    std::map<unsigned, std::uint64_t> most;
    for (unsigned thread = first; thread < first + cuda::kWarp; ++thread) {
      for (const auto& [tiles, weights] : std::exchange(counting.weights[thread], {}))
        most[tiles] = std::max(most[tiles], weights);
    }
    for (const auto& [tiles, weights] : most) launch.lane_weights[tiles] += cuda::kWarp * weights;
  }
}

}  // namespace keel::standin
