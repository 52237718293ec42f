#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// How a test steers the stand-in. A program that does not link it takes the settings from the variable
// KEEL_STANDIN, as in "cards=1 capability=75", and prints each misuse to standard error.

namespace keel::standin {

struct Settings {
  int driver = 13000;
  int cards = 2;
  int capability = 90;
  int multiprocessors = 3;
  int mebibytes = 1024;
  int peers = 1;
  int integrated = 0;
  std::string broken_kernel;  ///< Kernels whose names contain this do nothing.
};

/// Forgets the calls, misuses and failures so far. Nothing may be open.
void reset(const Settings& settings = {});

/// From now on counts the calls of functions whose names contain `name`, and fails that one, from 1, with a
/// code of the function's own library. A call that frees something still does.
void fail_call(std::string_view name, std::int64_t number, int code);
/// Stops that, and returns the name of the function that failed, if any did.
std::string_view stop_failing();
/// The card fails for good, with an illegal address, once it has done this many more operations.
void lose_card(int card, int operations);

/// What one launch has done.
struct LaunchCount {
  std::string kernel;
  std::uint64_t blocks = 0;
  /// The sectors of weights that each block has loaded or prefetched. Blocks share no cache.
  std::uint64_t weight_bytes = 0;
  /// The weights that the warps' trips through a product's hot loop had room for, by the tiles of x in that
  /// loop.
  std::map<unsigned, std::uint64_t> lane_weights;
};
void start_counting();
/// Returns the launches that have run since, in their order.
std::vector<LaunchCount> stop_counting();

std::int64_t calls_of(std::string_view function);
/// The operations that streams have been given and have not done.
std::size_t operations_waiting();
/// The most that one stream has had waiting.
std::size_t longest_backlog();
/// Contexts, allocations, modules, streams, events, graphs and handles.
std::size_t objects_alive();
/// What NVIDIA's documents forbid or leave undefined, one to a line.
std::string misuses();
void forgive_misuses();

}  // namespace keel::standin
