#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/context.h"
#include "kernels/cuda/parameters.h"
#include "kernels/gpu/launch.h"

namespace keel::cuda {

struct Kernel {
  CUfunction function = nullptr;
  U32 threads = 0;
};

/// Loads each module when one of its kernels is first needed. The context must be current in every call.
class KernelLibrary {
 public:
  explicit KernelLibrary(Context& context) : context_(context) {}

  Result<Kernel> get(const gpu::Variant& variant);
  Status launch(CUstream stream, const Kernel& kernel, std::size_t blocks, Parameters& parameters) const;

 private:
  Context& context_;
  std::mutex mutex_;
  std::map<std::string_view, ModuleHandle> modules_;
};

}  // namespace keel::cuda
