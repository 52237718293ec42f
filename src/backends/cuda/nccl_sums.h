#pragma once

#include <vector>

#include "backends/cuda/context.h"
#include "comm/device_links.h"

namespace keel::cuda {

/// The part of nccl.h that is used, so that a build needs only nvcc's own headers.
struct NcclApi {
  struct Comm;
  static constexpr int kF32 = 7;
  static constexpr int kSum = 0;
  static constexpr int kInProgress = 7;

  int (*init_all)(Comm**, int count, const int* cards) = nullptr;
  int (*destroy)(Comm*) = nullptr;
  int (*abort)(Comm*) = nullptr;
  int (*async_error)(Comm*, int* code) = nullptr;
  const char* (*error_string)(int) = nullptr;
  int (*group_start)() = nullptr;
  int (*group_end)() = nullptr;
  int (*all_reduce)(const void* source, void* destination, std::size_t count, int type, int operation, Comm*,
                    CUstream) = nullptr;

  static Result<NcclApi> load();
};

struct NcclRank {
  std::shared_ptr<Context> context;
  comm::Communicator* hosts = nullptr;
};

/// See `comm::LinkingDevice::open_sums`. None if two ranks share a card, or if NCCL is absent or cannot
/// start.
Result<std::vector<std::shared_ptr<backend::Link>>> open_nccl_sums(std::vector<NcclRank> ranks);

}  // namespace keel::cuda
