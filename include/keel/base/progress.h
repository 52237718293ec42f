#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace keel {

struct Progress {
  std::string_view task;  ///< Such as "loading" or "downloading model.safetensors".
  std::uint64_t done = 0;
  std::uint64_t total = 0;  ///< In bytes, like `done`; 0 if unknown.
};

/// Called during a long step, on the thread that started it. Returning false cancels the step, which
/// then fails with kCancelled. May be empty.
using ProgressCallback = std::function<bool(const Progress&)>;

}  // namespace keel
