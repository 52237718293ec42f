#pragma once

#include <cuda.h>

#include <string_view>

#include "base/errors.h"

// cuda.h defines some of these names as those of later versions, and it is those that are bound.
// clang-format off
#define KEEL_CUDA_FUNCTIONS(X)                                                                            \
  X(cuInit) X(cuGetErrorName) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceTotalMem)   \
  X(cuDeviceGetAttribute) X(cuDeviceCanAccessPeer) X(cuDevicePrimaryCtxRetain)                            \
  X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxEnablePeerAccess)            \
  X(cuMemGetInfo) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)                           \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemcpyPeerAsync) X(cuMemsetD8Async)  \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)                          \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamQuery) X(cuStreamSynchronize)                            \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize)               \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphDestroy) X(cuGraphInstantiate)                   \
  X(cuGraphLaunch) X(cuGraphExecDestroy) X(cuMemsetD32Async) X(cuDriverGetVersion)
// clang-format on

namespace keel::cuda {

// NOLINTBEGIN(readability-identifier-naming): the members keep their functions' names.
/// The functions of the driver's library.
struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define KEEL_DECLARE(name) decltype(&::name) name = nullptr;
  KEEL_CUDA_FUNCTIONS(KEEL_DECLARE)
#undef KEEL_DECLARE
};
// NOLINTEND(readability-identifier-naming)

/// Loads and starts the driver, unless that has been done. Says what is missing if it cannot.
Status load_api();
/// After `load_api` has succeeded.
const Api& api();

/// The status for what a function of the driver returned: kUnavailable if the context can never be used
/// again.
Status status_of(CUresult code, std::string_view action) noexcept;

}  // namespace keel::cuda
