#include "backends/opencl/context.h"

#include "base/errors.h"

namespace keel::opencl {

Result<BufferHandle> Context::make_buffer(std::size_t bytes) const {
  if (bytes > hardware.limits.allocation_bytes) {
    return error(StatusCode::kOutOfMemory,
                 "out of memory: this device's largest allocation is {}. Use a smaller context or batch, or "
                 "another device.",
                 format_bytes(hardware.limits.allocation_bytes));
  }
  // This makes PoCL allocate at once, where it can still report a failure.
  const cl_mem_flags where = hardware.is_host_processor ? CL_MEM_ALLOC_HOST_PTR : 0;
  cl_int code = CL_SUCCESS;
  BufferHandle buffer(api().clCreateBuffer(handle.get(), CL_MEM_READ_WRITE | where, bytes, nullptr, &code));
  KEEL_TRY(check(code, "allocate a buffer"));
  return buffer;
}

}  // namespace keel::opencl
