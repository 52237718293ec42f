#pragma once

#include <string>
#include <vector>

#include "base/byte_order.h"
#include "os/files.h"
#include "support/paths.h"
#include "support/status_checks.h"

// Traffic of a real llama.cpp client. tools/ggml/record.py makes it, and describes the format.

namespace keel::test::ggml {

/// CMake unpacks the recordings of this major version here.
inline std::string recordings_folder(int major) {
  return test::build_path("tests/integration/ggml/recorded-" + std::to_string(major));
}

enum Command : char {
  kAllocate = 0,
  kBase = 3,
  kFree = 4,
  kClear = 5,
  kSet = 6,
  kSetByHash = 7,
  kGet = 8,
  kCopy = 9,
  kCompute = 10,
  kDeviceMemory = 11,
  kInitialise = 12,
  kHello = 14,
  kDeviceCount = 15,
  kRecompute = 16,
  kMemset = 17,
  kSet2d = 18,
  kGet2d = 19,
  kJoin = 20,
  kAllReduce = 21,
  kLeave = 22,
};

inline bool is_answered(char command, int major) {
  if (command == kFree || command == kClear || command == kInitialise || command == kMemset)
    return major < 10;
  return command != kSet && command != kCompute && command != kRecompute && command != kSet2d &&
         command != kAllReduce && command != kLeave;
}

struct Exchange {
  std::string request;  ///< With its command and length.
  std::string response;
};

inline std::vector<Exchange> read_recording(int major, const std::string& name) {
  const std::string bytes = must(read_file(recordings_folder(major) + "/" + name, 1 << 24));
  std::vector<Exchange> exchanges;
  for (std::size_t at = 0; at < bytes.size();) {
    Exchange& exchange =
        exchanges.emplace_back(Exchange{bytes.substr(at, 9 + load<std::uint64_t>(&bytes[at + 1]))});
    at += exchange.request.size();
    if (!is_answered(exchange.request[0], major)) continue;
    exchange.response = bytes.substr(at + 8, load<std::uint64_t>(&bytes[at]));
    at += 8 + exchange.response.size();
  }
  return exchanges;
}

}  // namespace keel::test::ggml
