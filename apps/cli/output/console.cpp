#include "cli/output/console.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <span>
#include <string>

#include "base/errors.h"
#include "base/escapes.h"
#include "base/log_remedies.h"
#include "cli/output/error_stream.h"
#include "cli/output/remedies.h"
#include "os/files.h"
#include "os/process.h"

namespace keel::cli {
namespace {

using Clock = std::chrono::steady_clock;
using enum Span::Kind;

Verbosity current_verbosity = Verbosity::kNormal;
std::atomic<bool> is_muted = false;
std::atomic<bool> bar_is_visible = false;
Clock::time_point last_drawn = Clock::now();

bool is_quiet() { return is_muted || current_verbosity == Verbosity::kQuiet; }

void print_labelled(const char* label, std::string_view message) noexcept {
  clear_progress();
  write_to_error_stream({{kOwn, "keel: "}, {kOwn, label}, {kOwn, ": "}, {kLine, message}, {kOwn, "\n"}});
}

void draw_bar(const Progress& progress, bool counts_bytes) {
  static const bool on_terminal = is_terminal(fileno(stderr));
  if (!on_terminal || is_quiet()) return;
  if (Clock::now() - last_drawn < std::chrono::milliseconds(150)) return;
  last_drawn = Clock::now();

  std::string line = printable(progress.task);
  if (progress.total > 0) {
    const double share =
        std::min(static_cast<double>(progress.done) / static_cast<double>(progress.total), 1.0);
    line += fmt::format(" [{:<16}] {:3.0f}%", std::string(static_cast<std::size_t>(share * 16), '#'),
                        share * 100);
  }
  if (counts_bytes) line += " " + format_bytes(progress.done);
  // Wrapping is off while the line is drawn, or a narrow terminal would scroll.
  write_to_error_stream({{kOwn, "\r\033[?7l"}, {kOwn, line}, {kOwn, "\033[K\033[?7h"}});
  bar_is_visible = true;
}

}  // namespace

Status print(std::string_view text) {
  static const std::string name = "standard output";
  if (is_muted) return {};
  clear_progress();
  return write_all(fileno(stdout), std::as_bytes(std::span(text)), name);
}

Status print_generated(std::string_view text) {
  // mpirun gives each rank a terminal of its own, even if the output goes on to a file.
  static const bool on_terminal = is_terminal(fileno(stdout)) && !mpirun_redirects_output();
  if (!on_terminal) return print(text);
  std::string shown(text);
  std::erase(shown, '\r');  // A terminal ends its lines by itself.
  return print(text::escaped(shown, is_unsafe_in_text));
}

void print_diagnostic(std::string_view text) noexcept {
  if (is_quiet()) return;
  clear_progress();
  write_to_error_stream({{kText, text}});
}

void print_labelled_line(std::string_view label, std::string_view line) noexcept {
  if (!is_quiet()) write_to_error_stream({{kOwn, label}, {kLine, line}, {kOwn, "\n"}});
}

void print_note(std::string_view message) noexcept {
  if (!is_quiet()) print_labelled("note", message);
}

void print_error(std::string_view message) noexcept { print_labelled("error", message); }

void print_error(const Status& failure) noexcept { print_error(with_flag(failure).message()); }

void set_verbosity(Verbosity verbosity) {
  current_verbosity = verbosity;
  set_log_remedies(with_flag);
  set_log_sink([verbosity](LogLevel level, std::string_view message) {
    if (is_muted || verbosity == Verbosity::kQuiet) return;
    if (level == LogLevel::kDebug && verbosity != Verbosity::kVerbose) return;
    print_labelled(level == LogLevel::kWarning ? "warning" : "note", message);
  });
}

void set_muted(bool muted) { is_muted = muted; }

bool show_byte_progress(const Progress& progress) {
  draw_bar(progress, true);
  return true;
}

bool show_progress(const Progress& progress) {
  draw_bar(progress, false);
  return true;
}

void clear_progress() noexcept {
  if (bar_is_visible.exchange(false)) write_to_error_stream({{kOwn, "\r\033[K"}});
}

}  // namespace keel::cli
