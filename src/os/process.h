#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel {

/// For the top of a program's `main`; a library never calls it.
///
/// - Ctrl-C removes the temporary files and exits with status 130 at once, whatever is running.
/// - SIGTERM and SIGHUP remove them too, and then take their usual course.
/// - A closed pipe or a file size limit fails the write instead of ending the process.
/// - A closed standard stream is held shut, so that no file that is opened later stands in for it.
void set_up_process() noexcept;

/// While one lives, the first Ctrl-C is only noted. A second still ends the program.
class InterruptCatcher {
 public:
  InterruptCatcher() noexcept;
  ~InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;

  static bool caught() noexcept;
};

/// Keeps SIGTERM from this thread and from those that it starts, for `wait_for_termination` to take.
void hold_termination() noexcept;
void wait_for_termination() noexcept;

/// Whether `ulimit -v` or `ulimit -d` is set.
bool is_address_space_limited() noexcept;

/// Has the heap keep some freed memory, so that a stream of large messages does not fault in new pages for
/// each.
void keep_free_memory() noexcept;
/// For threads that start later. `release_free_memory` cannot reach the end of a thread's own heap.
void share_one_heap() noexcept;
/// Gives the heap's unused pages back to the system.
void release_free_memory() noexcept;

/// Has the signals above remove this file. The name must be unique to this process and never be used
/// again, since it stays on record. Only the last few are kept.
void remove_on_signal(const std::string& temporary_path) noexcept;

bool is_terminal(int descriptor) noexcept;
/// Whether the parent process is mpirun, and its own standard output is a file or a pipe.
bool mpirun_redirects_output();

/// A variable's value; empty if it is unset, or if the program has more privileges than its user.
std::string_view trusted_environment(const char* name) noexcept;

/// The names of the variables that start with `prefix`, sorted.
std::vector<std::string> environment_names(std::string_view prefix);

/// Not safe once other threads are running.
bool set_environment(const char* name, const std::string& value) noexcept;

}  // namespace keel
