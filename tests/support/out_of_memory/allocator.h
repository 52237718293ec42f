#pragma once

#include <cstdint>
#include <string>

// This program replaces malloc and its kin, operator new, mmap and pthread_create, for all libraries and
// threads, so that any one request can be refused and everything that is held can be counted.

namespace keel::test {

enum class Shortage : std::uint8_t { kOnce, kFromThenOn };

/// Starts counting requests from 1, and refuses that one. 0 refuses none.
void refuse_request(std::int64_t number, Shortage shortage);
/// From now on only the program's own uses of operator new count as requests. This is for a driver that
/// cannot survive a refusal.
void spare_libraries();
/// Grants everything again. Returns the number of requests that were counted.
std::int64_t stop_refusing();
/// The mangled names of the functions that made the first refused request, one to a line.
std::string refused_stack();

struct Usage {
  std::int64_t blocks = 0;
  std::int64_t mapped_pages = 0;
  std::int64_t threads = 0;
  std::int64_t descriptors = 0;

  bool operator==(const Usage&) const = default;
};
Usage usage();

}  // namespace keel::test
