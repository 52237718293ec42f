#pragma once

#include <string>
#include <vector>

#include "backends/cuda/api.h"
#include "keel/device/device_types.h"

namespace keel::cuda {

struct Card {
  int index = 0;
  CUdevice handle = 0;
  std::string name;
  std::string location;
  std::string driver_version;
  bool is_integrated = false;
  int capability = 0;  ///< 86 for sm_86.
  int multiprocessors = 0;
  std::size_t memory = 0;
  double bytes_per_second = 0;  ///< Of its memory, in theory.

  /// Fails if the kernels do not run on it.
  Status check_age() const;
  /// Without what only an open device knows.
  DeviceInfo describe() const;
};

/// At least one, or the reason why there is none.
Result<std::vector<Card>> find_cards();

/// All are on unless a DeviceSpec turns them off.
struct Options {
  bool cublas = true;
  bool tensor_cores = true;
  bool graphs = true;
  bool peers = true;
  bool nccl = true;
};
Result<Options> parse_options(const DeviceSpec& spec);

}  // namespace keel::cuda
