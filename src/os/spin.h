#pragma once

#include <chrono>
#include <thread>

namespace keel {

/// Spins briefly, then offers the core to whichever thread we may be waiting for.
template <class Condition>
void spin_until(Condition holds) {
  constexpr int kSpins = 128;
  for (int spins = 0; !holds();) {
    if (spins == kSpins) {
      std::this_thread::yield();
      continue;
    }
    ++spins;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

/// Spins for longer than the gap between two tokens, so that decoding never pays for a wake-up. Returns
/// whether the condition holds; if not, the caller should sleep.
template <class Condition>
bool spin_a_while(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  spin_until([&] { return holds() || std::chrono::steady_clock::now() > deadline; });
  return holds();
}

}  // namespace keel
