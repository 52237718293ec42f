#include "keel/base/log.h"

#include <cstdio>
#include <mutex>

#include "base/no_destructor.h"

namespace keel {
namespace {

std::recursive_mutex log_mutex;

LogSink& current_sink() {
  static const NoDestructor<LogSink> sink;
  return *sink;
}

}  // namespace

void set_log_sink(LogSink sink) noexcept {
  const std::lock_guard lock(log_mutex);
  current_sink() = std::move(sink);
}

void log_message(LogLevel level, std::string_view message) noexcept {
  const std::lock_guard lock(log_mutex);
  if (!current_sink()) {
    if (level != LogLevel::kWarning) return;
    std::fprintf(stderr, "keel: warning: %.*s\n", static_cast<int>(message.size()), message.data());
    return;
  }
  try {
    current_sink()(level, message);
  } catch (...) {
    return;  // A failing sink must not fail the work that it reports on.
  }
}

}  // namespace keel
