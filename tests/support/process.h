#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/types.h>

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "os/descriptor.h"
#include "support/temp_dir.h"

namespace keel::test {

using Arguments = std::vector<std::string>;

struct Outcome {
  int status = 0;  ///< The exit status, or minus the signal that ended the program.
  std::string out;
  std::string err;
};

struct Launch {
  std::string program;  ///< In place of `keel`.
  std::string input_path = "/dev/null";
  std::string output_path;  ///< Takes standard output instead of a pipe.
  std::string error_path;   ///< Takes standard error, which is then not captured.
  std::vector<std::pair<int, rlim_t>> limits;
  /// Added to an environment in which the hub is offline and its cache is empty.
  std::vector<std::pair<std::string, std::string>> environment;
};

/// The real `keel` program, running.
class Process {
 public:
  explicit Process(const Arguments& arguments, const Launch& launch = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Waits for more standard output. False at its end.
  bool read_output();
  void close_output() { output_ = Descriptor(); }
  const std::string& output_so_far() const { return read_so_far_; }
  std::string errors_so_far() const;
  /// Waits until standard error holds the phrase this many times.
  ::testing::AssertionResult logs(std::string_view phrase, int times = 1) const;
  pid_t id() const { return id_; }
  void send(int signal) const;
  /// Reads the rest of the output and waits for the end.
  Outcome wait();

 private:
  TempDir home_;
  Descriptor output_;
  std::string read_so_far_;
  pid_t id_ = -1;
};

inline Outcome keel(const Arguments& arguments, const Launch& launch = {}) {
  return Process(arguments, launch).wait();
}

/// The standard output. Any status but 0 throws, which fails the running test.
std::string output_of(const Arguments& arguments);

/// Passes if the program exited with this status, and standard error holds every one of the phrases.
::testing::AssertionResult exits_with(const Outcome& outcome, int status,
                                      std::initializer_list<std::string_view> phrases = {});

}  // namespace keel::test
