#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace keel {

struct Progress {
  std::string_view task;  ///< Such as "loading" or "downloading model.safetensors".
  std::uint64_t done = 0;
  std::uint64_t total = 0;  ///< In the unit of `done`, such as bytes or tokens; 0 if unknown.
};

/// Keel calls this during a long task, on the thread that started the task. Returning false cancels the task,
/// which then fails with kCancelled. The callback may be empty.
using ProgressCallback = std::function<bool(const Progress&)>;

}  // namespace keel
