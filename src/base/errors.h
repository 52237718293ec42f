#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "keel/base/status.h"

namespace keel {

inline constexpr StatusCode kInvalid = StatusCode::kInvalidArgument;

Status make_error(StatusCode code, fmt::string_view format, fmt::format_args args) noexcept;

/// A failure with a formatted message. Say what failed, with the numbers, and what to do.
template <class... Args>
Status error(StatusCode code, fmt::format_string<const Args&...> format, const Args&... args) noexcept {
  return make_error(code, format, fmt::make_format_args(args...));
}

/// A failure of a system call: "what: No such file or directory", with the code that fits `errno`.
Status system_failure(int error_number, std::string_view what) noexcept;

/// The status for the exception being handled. Call only inside `catch`.
Status current_exception_status() noexcept;

/// Calls a function that returns Status or Result, and turns an exception into its failure.
/// Wraps every public entry point and the top of every thread.
template <class Function>
auto guarded(Function&& function) noexcept -> decltype(function()) {
  try {
    return function();
  } catch (...) {
    return current_exception_status();
  }
}

/// "9.0 MiB", "512 B".
std::string format_bytes(std::uint64_t bytes);

/// Text from a file, made fit for a message: cut if long, with escapes for whatever a terminal would obey.
std::string printable(std::string_view text);

}  // namespace keel
