#include "blocks.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <span>

#include "counters.h"

// GCC would otherwise keep values in the registers that such a function seems to leave alone.
#if __has_cpp_attribute(gnu::noipa)
#define OPAQUE [[gnu::noipa]]
#else
#define OPAQUE [[gnu::noinline]]
#endif

namespace keel::standin {

Position position;

namespace {

using cuda::kWarp;
using Registers = std::array<void*, 5>;

enum class Pause : std::uint8_t { kReady, kAtWarp, kAtBlock, kReturned };

struct Thread {
  Registers registers{};
  Pause pause = Pause::kReturned;
  void (*together)(const Lanes&) = nullptr;
};

struct Scheduler {
  Registers registers{};
  std::array<Thread, kMostThreads> threads;
  unsigned prepared = 0;
  Lanes lanes{};
  Kernel kernel = nullptr;
  const cuda::Parameters* parameters = nullptr;
  bool backwards = false;
  bool votes = false;
  bool last_votes = false;
} scheduler;

std::array<float, 1 << 16> floats_of_f16;

[[gnu::noinline, noreturn]] void jump_to(Registers& registers) { __builtin_longjmp(registers.data(), 1); }

/// Unlike swapcontext, this makes no system call.
OPAQUE void switch_stacks(Registers& from, Registers& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

void pause_thread(Pause pause) {
  Thread& own = scheduler.threads[position.thread.x];
  own.pause = pause;
  switch_stacks(own.registers, scheduler.registers);
}

[[noreturn]] void serve_kernels() {
  for (;;) {
    pause_thread(Pause::kReturned);
    scheduler.kernel(*scheduler.parameters);
  }
}

OPAQUE void start_on(const ucontext_t& context) {
  if (__builtin_setjmp(scheduler.registers.data()) == 0) setcontext(&context);
}

unsigned in_turn(unsigned step, unsigned count) { return scheduler.backwards ? count - 1 - step : step; }

/// Runs a warp until each lane has returned or waits for the block.
bool run_warp(unsigned warp) {
  const std::span lanes = std::span(scheduler.threads).subspan(warp * kWarp, kWarp);
  for (;;) {
    for (unsigned step = 0; step < kWarp; ++step) {
      const unsigned lane = in_turn(step, kWarp);
      position.thread.x = warp * kWarp + lane;
      if (lanes[lane].pause != Pause::kReturned) switch_stacks(scheduler.registers, lanes[lane].registers);
    }
    const auto waits = [](const Thread& thread) { return thread.pause == Pause::kAtWarp; };
    if (std::ranges::none_of(lanes, waits)) return true;
    const auto agrees = [&](const Thread& thread) {
      return waits(thread) && thread.together == lanes[0].together;
    };
    if (!std::ranges::all_of(lanes, agrees)) return false;
    lanes[0].together(scheduler.lanes);
  }
}

bool run_block(std::span<Thread> threads) {
  ++position.blocks_started;
  for (Thread& thread : threads) thread.pause = Pause::kReady;
  const auto warps = static_cast<unsigned>(threads.size() / kWarp);
  while (
      std::ranges::any_of(threads, [](const Thread& thread) { return thread.pause != Pause::kReturned; })) {
    scheduler.last_votes = scheduler.votes;
    scheduler.votes = false;
    for (unsigned step = 0; step < warps; ++step) {
      if (!run_warp(in_turn(step, warps))) return false;
    }
  }
  return true;
}

}  // namespace

bool prepare_blocks() {
  constexpr std::size_t kStackBytes = 32 << 10;
  constexpr std::size_t kPitch = kStackBytes + 320;  // Spreads the stacks' tops over the cache's sets.
  static void* stacks = MAP_FAILED;
  if (stacks == MAP_FAILED)
    stacks = mmap(nullptr, kMostThreads * kPitch, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stacks == MAP_FAILED) return false;
  for (std::size_t bits = 0; scheduler.prepared == 0 && bits < floats_of_f16.size(); ++bits)
    floats_of_f16[bits] = static_cast<float>(std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)));
  for (; scheduler.prepared < kMostThreads; ++scheduler.prepared) {
    ucontext_t context{};
    getcontext(&context);
    context.uc_stack = {.ss_sp = static_cast<char*>(stacks) + scheduler.prepared * kPitch,
                        .ss_size = kStackBytes};
    makecontext(&context, serve_kernels, 0);
    position.thread.x = scheduler.prepared;
    start_on(context);
  }
  return true;
}

bool run_grid(Kernel kernel, const cuda::Parameters& parameters, unsigned blocks, unsigned threads) {
  scheduler.kernel = kernel;
  scheduler.parameters = &parameters;
  scheduler.backwards = !scheduler.backwards;
  position.grid.x = blocks;
  for (unsigned step = 0; step < blocks; ++step) {
    position.block.x = in_turn(step, blocks);
    const bool has_ended = run_block(std::span(scheduler.threads).first(threads));
    if (is_counting) finish_block();
    if (has_ended) continue;
    scheduler.prepared = 0;
    prepare_blocks();
    return false;
  }
  return true;
}

bool meet_block(bool vote) {
  scheduler.votes = scheduler.votes || vote;
  pause_thread(Pause::kAtBlock);
  return scheduler.last_votes;
}

void meet_warp(void (*together)(const Lanes&), void* own) {
  scheduler.threads[position.thread.x].together = together;
  scheduler.lanes[position.thread.x % kWarp] = own;
  pause_thread(Pause::kAtWarp);
}

std::int32_t dot_of_bytes(const std::int8_t (&one)[32], const std::int8_t (&other)[32]) {
  std::int32_t sum = 0;
  for (std::size_t i = 0; i < std::size(one); ++i) sum += one[i] * other[i];
  return sum;
}

float float_of_f16(std::uint16_t bits) { return floats_of_f16[bits]; }

std::uint16_t f16_of_float(float x) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(x)); }

}  // namespace keel::standin
