#pragma once

#include <cstdint>

#include "keel/device/device_types.h"

namespace keel::hostile {

/// What the seed decides.
enum class Choice : std::uint8_t { kDecline, kLayout, kWorkspace, kDelay, kTurn, kFailure };

/// The device's options, each under its own name.
struct Settings {
  std::uint64_t seed = 1;
  std::uint64_t decline = 10;         ///< The percentage of pairs of an op and a type that are declined.
  std::uint64_t delay = 50;           ///< The most that a command is held back, in microseconds.
  std::uint64_t fail_allocation = 0;  ///< Counted from 1; 0 is never.
  std::uint64_t fail_command = 0;     ///< Likewise, over all queues.

  static Result<Settings> parse(const DeviceSpec& spec);

  /// A number below `bound` that depends only on the seed and the arguments.
  std::uint64_t draw(Choice choice, std::uint64_t subject, std::uint64_t bound) const;
  /// Never depends on a size, so all capacities of one model get the same answer.
  bool declines(const Graph& graph, const Node& node) const;
};

}  // namespace keel::hostile
