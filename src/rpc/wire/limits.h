#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "keel/tensor/tensor_type.h"

// The protocol's constants. docs/worker-protocol.md states them for other implementations.

namespace keel::wire {

inline constexpr std::uint32_t kOldestVersion = 1;
inline constexpr std::uint32_t kNewestVersion = 1;
inline constexpr const char* kSessionMethod = "/keel.rpc.Worker/Session";

inline constexpr std::size_t kMaxPayloadBytes = std::size_t{4} << 20;
inline constexpr std::size_t kMaxMessageBytes = std::size_t{5} << 20;
inline constexpr std::size_t kMaxHelloBytes = 4096;
/// At any depth. A parsed field takes far more memory than its two bytes on the wire.
inline constexpr std::size_t kMaxFields = std::size_t{1} << 19;
inline constexpr int kMaxNodes = 1 << 15;
inline constexpr int kMaxExtents = 64;
inline constexpr int kMaxUses = 64;
inline constexpr int kMaxCommands = 1024;
inline constexpr int kMaxReplaced = 64;
inline constexpr std::int64_t kMaxValues = std::int64_t{1} << 40;

/// Small enough to stay in the processor's cache between the copies on its way.
inline constexpr std::size_t kPieceBytes = std::size_t{1} << 20;

/// The pieces in which a tensor is sent and cached. They are whole groups of rows, as a device's tiles are.
/// Changing this empties every cache in effect.
inline std::size_t piece_bytes(const TensorType& type) {
  const std::size_t group = 32 * type.row_bytes();
  return group > kMaxPayloadBytes ? kPieceBytes : std::max(kPieceBytes / group * group, group);
}

}  // namespace keel::wire
