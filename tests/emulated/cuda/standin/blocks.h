#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/parameters.h"

// Runs a kernel on the host, one block at a time, with a stack for each thread. A warp goes as far as it can
// before the next one starts, and launches take turns at going backwards, so that a missing barrier shows.

namespace keel::standin {

using Kernel = void (*)(const cuda::Parameters&);
inline constexpr unsigned kMostThreads = 1024;

struct Position {
  struct Axis {
    unsigned x = 0;
  };
  Axis thread;
  Axis block;
  Axis grid;
  std::uint64_t blocks_started = 0;
  std::uint64_t address_tag = 0;  ///< What tells the card's addresses from the host's.
};
[[gnu::visibility("hidden")]] extern Position position;

/// Makes the stacks. Returns whether there was memory for them.
bool prepare_blocks();
/// Returns false if some lanes of a warp waited for others that did not come.
bool run_grid(Kernel kernel, const cuda::Parameters& parameters, unsigned blocks, unsigned threads);

/// For a kernel: waits for the block's threads that have not returned, and tells whether any of them voted.
bool meet_block(bool vote);

/// What each lane has passed to `meet_warp`.
using Lanes = std::array<void*, cuda::kWarp>;
/// For a kernel: waits until all 32 lanes have called it with the same function, which then runs once.
void meet_warp(void (*together)(const Lanes&), void* own);

/// It is compiled with more optimization than the kernels.
std::int32_t dot_of_bytes(const std::int8_t (&one)[32], const std::int8_t (&other)[32]);
float float_of_f16(std::uint16_t bits);
std::uint16_t f16_of_float(float x);

}  // namespace keel::standin
