#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <string>

#include "backends/opencl/hardware.h"
#include "kernels/gpu/launch.h"
#include "os/keyed_cache.h"

namespace keel::opencl {

struct Kernel {
  ProgramHandle program;
  KernelHandle handle;
  std::size_t group = 0;  ///< The work-items that it was built for.
};

/// What a driver's compiler is given, for groups of this size.
std::string source_of(const gpu::Variant& variant);
std::string options_for(const gpu::Variant& variant, const Hardware& hardware, std::size_t group);

/// Builds each variant of a kernel when it is first needed, and keeps it. For any thread.
class KernelLibrary {
 public:
  /// Both must outlive the library.
  KernelLibrary(const Hardware& hardware, cl_context context);

  Result<const Kernel*> get(const gpu::Variant& variant);

 private:
  Result<Kernel> build(const gpu::Variant& variant, std::size_t group) const;
  Result<ProgramHandle> from_source(const std::string& source, const std::string& options) const;
  /// Null if the driver refuses it.
  ProgramHandle from_binary(const std::string& binary, const std::string& options) const;

  const Hardware& hardware_;
  cl_context context_;
  KeyedCache cache_;
  std::mutex mutex_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace keel::opencl
