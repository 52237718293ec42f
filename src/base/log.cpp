#include "keel/base/log.h"

#include <cstdio>
#include <mutex>

#include "base/escapes.h"
#include "base/log_remedies.h"
#include "base/no_destructor.h"

namespace keel {
namespace {

std::recursive_mutex log_mutex;
AddRemedy log_remedies = nullptr;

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
    std::fputs("keel: warning: ", stderr);
    text::write_escaped(message, text::can_disguise,
                        [](std::string_view piece) { std::fwrite(piece.data(), 1, piece.size(), stderr); });
    std::fputc('\n', stderr);
    return;
  }
  try {
    current_sink()(level, message);
  } catch (...) {
    return;  // A failing sink must not fail the work that it reports on.
  }
}

void set_log_remedies(AddRemedy add_remedy) noexcept {
  const std::lock_guard lock(log_mutex);
  log_remedies = add_remedy;
}

void log_failure(LogLevel level, const Status& failure) noexcept {
  const std::lock_guard lock(log_mutex);
  const Status shown = log_remedies != nullptr ? log_remedies(failure) : failure;
  log_message(level, shown.message());
}

}  // namespace keel
