#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include "keel/base/status.h"

// clang-format off
#define KEEL_OPENCL_FUNCTIONS(X)                                                                          \
  X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs) X(clGetDeviceInfo)                           \
  X(clCreateContext) X(clReleaseContext) X(clCreateBuffer) X(clReleaseMemObject)                          \
  X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) X(clGetProgramInfo)         \
  X(clGetProgramBuildInfo) X(clReleaseProgram)                                                            \
  X(clCreateKernel) X(clGetKernelWorkGroupInfo) X(clSetKernelArg) X(clReleaseKernel)                      \
  X(clCreateCommandQueue) X(clFlush) X(clFinish) X(clReleaseCommandQueue)                                 \
  X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) X(clEnqueueCopyBuffer) X(clEnqueueFillBuffer)            \
  X(clEnqueueNDRangeKernel) X(clEnqueueMarkerWithWaitList) X(clEnqueueBarrierWithWaitList)                \
  X(clWaitForEvents) X(clGetEventInfo) X(clRetainEvent) X(clReleaseEvent)
// clang-format on

namespace keel::opencl {

// NOLINTBEGIN(readability-identifier-naming): the members keep their functions' names.
/// The functions of the ICD loader.
struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name.
#define KEEL_DECLARE(name) decltype(&::name) name = nullptr;
  KEEL_OPENCL_FUNCTIONS(KEEL_DECLARE)
#undef KEEL_DECLARE
};
// NOLINTEND(readability-identifier-naming)

/// Loads the ICD loader, unless it is loaded.
Status load_api();
/// After `load_api` has succeeded.
const Api& api();

/// The status for what an OpenCL function returned. Any lack of resources is kOutOfMemory.
Status check(cl_int code, std::string_view action);

template <auto Release>
struct Releaser {
  void operator()(auto* object) const { (api().*Release)(object); }
};
template <class Object, auto Release>
using Handle = std::unique_ptr<std::remove_pointer_t<Object>, Releaser<Release>>;

using ContextHandle = Handle<cl_context, &Api::clReleaseContext>;
using BufferHandle = Handle<cl_mem, &Api::clReleaseMemObject>;
using ProgramHandle = Handle<cl_program, &Api::clReleaseProgram>;
using KernelHandle = Handle<cl_kernel, &Api::clReleaseKernel>;
using QueueHandle = Handle<cl_command_queue, &Api::clReleaseCommandQueue>;
using EventHandle = Handle<cl_event, &Api::clReleaseEvent>;

/// Calls one of the clGet...Info functions for a text. Empty if it fails.
template <class Function, class... Subject>
std::string text_info(Function function, Subject... subject) {
  std::size_t size = 0;
  if (function(subject..., 0, nullptr, &size) != CL_SUCCESS) return {};
  std::string text(size, '\0');
  if (function(subject..., size, text.data(), nullptr) != CL_SUCCESS) return {};
  return text.substr(0, text.find('\0'));
}

}  // namespace keel::opencl
