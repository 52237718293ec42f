#pragma once

#include <cstddef>
#include <cstdint>

#include "base/errors.h"

// Inside this folder a failure is thrown, since nearly every line can have one. None leaves `Template`.

namespace keel::jinja {

struct Failure {
  Status status;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw Failure{error<Args...>(StatusCode::kBadData, format, args...)};
}

/// "Keel does not implement the filter 'wordwrap'".
[[noreturn]] void unsupported(std::string_view kind, std::string_view name);
[[noreturn]] void beyond_limit(std::string_view what, std::size_t limit);

inline constexpr std::size_t kMaxSteps = 10'000'000;
inline constexpr std::size_t kBytesPerStep = 32;
inline constexpr std::size_t kMaxBytes = std::size_t{32} << 20;  ///< Of any value, and of the output.
inline constexpr std::size_t kMaxDepth = 200;                    ///< Of syntax, of calls, and of values.

/// Gives this thread kMaxSteps and `more_steps` while it lives. Without one, work is free.
class StepBudget {
 public:
  explicit StepBudget(std::size_t more_steps = 0);
  ~StepBudget();
  StepBudget(const StepBudget&) = delete;
  StepBudget& operator=(const StepBudget&) = delete;
};
void spend(std::size_t steps);
inline void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / kBytesPerStep); }

/// One more level of recursion, while it lives.
class DepthGuard {
 public:
  explicit DepthGuard(std::size_t& depth) : depth_(depth) {
    if (depth_ >= kMaxDepth) beyond_limit("levels of nesting", kMaxDepth);
    ++depth_;
  }
  ~DepthGuard() { --depth_; }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;

 private:
  std::size_t& depth_;
};

}  // namespace keel::jinja
