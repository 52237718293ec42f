#pragma once

#include <string_view>

#include "keel/base/log.h"
#include "keel/base/progress.h"
#include "keel/base/status.h"

// Results go to standard output, and all else to standard error.

namespace keel::cli {

/// Writes to standard output, unbuffered.
Status print(std::string_view text);
/// The same for a model's text. On a terminal, the controls in it are escaped.
Status print_generated(std::string_view text);

/// Writes to standard error, unless the program is quiet. Here and below, controls are escaped.
void print_diagnostic(std::string_view text) noexcept;
/// The same for one line of somebody else's text, which cannot pass for more lines or reorder its label.
void print_labelled_line(std::string_view label, std::string_view line) noexcept;
/// "keel: note: ...", unless the program is quiet.
void print_note(std::string_view message) noexcept;
/// "keel: error: ...". Needs no memory.
void print_error(std::string_view message) noexcept;
/// Prints the failure's message, and the flag that remedies it if there is one.
void print_error(const Status& failure) noexcept;

enum class Verbosity : std::uint8_t { kQuiet, kNormal, kVerbose };
/// Also routes the library's log to standard error.
void set_verbosity(Verbosity verbosity);

/// While muted, nothing but errors is written.
void set_muted(bool muted);

/// Draw a bar on standard error if it is a terminal and the step is slow. Any other output removes it.
/// Both return true, to serve as a ProgressCallback.
bool show_byte_progress(const Progress& progress);
bool show_progress(const Progress& progress);
void clear_progress() noexcept;

}  // namespace keel::cli
