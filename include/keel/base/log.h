#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace keel {

class Status;

enum class LogLevel : std::uint8_t { kDebug = 0, kInfo = 1, kWarning = 2 };

using LogSink = std::function<void(LogLevel, std::string_view message)>;

/// Sends the library's messages to `sink`, one at a time, from any thread. An empty sink restores
/// the default, which prints warnings to standard error. Errors are never logged: they are returned.
void set_log_sink(LogSink sink) noexcept;

/// Passes one line, without a newline, to the sink.
void log_message(LogLevel level, std::string_view message) noexcept;

/// Logs the message of a failure that does not end the work. Unlike `log_message`, it lets the `keel` program
/// see the failure's cause, and add a remedy.
void log_failure(LogLevel level, const Status& failure) noexcept;

}  // namespace keel
