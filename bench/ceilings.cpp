#include "ceilings.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "keel/base/host_buffer.h"

namespace keel::bench {
namespace {

template <class Work>
double best_seconds(int threads, Work work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < 5; ++run) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> pool;
    pool.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
    pool.clear();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

constexpr std::size_t kLine = 64;

/// One word of each cache line brings all of it. A core reads faster from several streams than from one.
double read_rate(const HostBuffer& buffer, int threads, std::size_t streams) {
  const std::size_t share = buffer.size() / kLine / threads;
  const std::size_t lines = share / streams - 67;  // Keeps the streams out of each other's cache sets.
  const double seconds = best_seconds(threads, [&](int thread) {
    const volatile std::byte* start = buffer.data() + thread * share * kLine;
    for (std::size_t line = 0; line < lines; ++line) {
      for (std::size_t stream = 0; stream < streams; ++stream) {
        [[maybe_unused]] const std::byte first = start[(stream * lines + line) * kLine];
      }
    }
  });
  return static_cast<double>(lines * streams * threads * kLine) / seconds;
}

#ifdef __x86_64__
constexpr int kChains = 14;
constexpr std::int64_t kRounds = 10'000'000;

/// Repeats an instruction on independent registers, whose number it names as `\chain`.
#define KEEL_PEAK(threads, operations, instruction)                                                       \
  (1.0 * (operations)*kChains * kRounds * (threads) / best_seconds(threads, [](int /*thread*/) {          \
     std::int64_t rounds = kRounds;                                                                       \
     asm volatile("vzeroall\n1:\n.irp chain,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction                \
                  "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                                   \
                  : "+r"(rounds)                                                                          \
                  :                                                                                       \
                  : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                    "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                \
   }))
#endif

}  // namespace

double read_bandwidth(int threads) {
  const Result<HostBuffer> buffer = HostBuffer::allocate(std::size_t{1} << 30);
  if (!buffer.ok()) return 0;
  std::memset(buffer->mutable_data(), 1, buffer->size());
  double best = 0;
  for (const std::size_t streams : {1, 2, 4, 8}) best = std::max(best, read_rate(*buffer, threads, streams));
  return best;
}

double float_peak([[maybe_unused]] std::string_view isa, [[maybe_unused]] int threads) {
#ifdef __x86_64__
  if (isa == "avx2") return KEEL_PEAK(threads, 16, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\chain");
  if (isa.starts_with("avx512")) return KEEL_PEAK(threads, 32, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\chain");
#endif
  return 0;
}

double byte_peak([[maybe_unused]] std::string_view isa, [[maybe_unused]] int threads) {
#ifdef __x86_64__
  // Without VNNI, the products need an addition of their own.
  if (isa == "avx2") {
    return KEEL_PEAK(threads, 64,
                     "vpmaddubsw %%ymm15, %%ymm15, %%ymm14\nvpaddw %%ymm14, %%ymm\\chain, %%ymm\\chain");
  }
  if (isa == "avx512") {
    return KEEL_PEAK(threads, 128,
                     "vpmaddubsw %%zmm15, %%zmm15, %%zmm14\nvpaddw %%zmm14, %%zmm\\chain, %%zmm\\chain");
  }
  if (isa.starts_with("avx512")) return KEEL_PEAK(threads, 128, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\chain");
#endif
  return 0;
}

}  // namespace keel::bench
