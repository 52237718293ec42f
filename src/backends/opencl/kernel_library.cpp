#include "backends/opencl/kernel_library.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "kernels/gpu/sources.h"
#include "os/files.h"

namespace keel::opencl {
namespace {

std::string binary_of(cl_program program) {
  std::size_t size = 0;
  if (api().clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr) != CL_SUCCESS)
    return {};
  std::string binary(size, '\0');
  char* start = binary.data();
  const cl_int code = api().clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(start),
                                             static_cast<void*>(&start), nullptr);
  return code == CL_SUCCESS ? binary : std::string();
}

}  // namespace

std::string source_of(const gpu::Variant& variant) {
  return std::string(gpu::embedded_file("kernels/gpu/opencl_prelude.cl")) +
         gpu::kernel_source(variant.kernel);
}

std::string options_for(const gpu::Variant& variant, const Hardware& hardware, std::size_t group) {
  return fmt::format("-w -DGROUP={} -DVECTOR={} -DHAS_FMA={:d} -DHAS_FP16={:d} -DHAS_SUBGROUPS={:d}{}{}",
                     group, variant.scalar ? 1 : hardware.vector, hardware.fma, hardware.fp16,
                     hardware.subgroups, variant.macros,
                     hardware.subgroups && !hardware.subgroup_language.empty() ? hardware.subgroup_language
                                                                               : " -cl-std=CL1.2");
}

KernelLibrary::KernelLibrary(const Hardware& hardware, cl_context context)
    : hardware_(hardware),
      context_(context),
      cache_(hardware.disk_cache ? user_cache_folder("opencl") : "", "Keel OpenCL program, format 1") {}

Result<const Kernel*> KernelLibrary::get(const gpu::Variant& variant) {
  const std::string name = std::string(variant.kernel) + variant.macros;
  const std::lock_guard lock(mutex_);
  if (const auto found = kernels_.find(name); found != kernels_.end()) return &found->second;

  // A kernel may need so many registers that it allows smaller groups than its device does.
  for (std::size_t group =
           std::bit_floor(std::min(variant.most_lanes / hardware_.vector, hardware_.max_group));
       group >= kLeastGroup; group /= 2) {
    Result<Kernel> kernel = build(variant, group);
    if (!kernel.ok()) return kernel.status().within("the kernel " + name);
    std::size_t allowed = 0;
    KEEL_TRY(
        check(api().clGetKernelWorkGroupInfo(kernel->handle.get(), hardware_.id, CL_KERNEL_WORK_GROUP_SIZE,
                                             sizeof(allowed), &allowed, nullptr),
              "describe a kernel"));
    if (allowed >= group) return &kernels_.emplace(name, *std::move(kernel)).first->second;
  }
  return error(StatusCode::kUnsupported, "the kernel {} does not fit a work-group of {}", name, kLeastGroup);
}

Result<Kernel> KernelLibrary::build(const gpu::Variant& variant, std::size_t group) const {
  const std::string source = source_of(variant);
  const std::string options = options_for(variant, hardware_, group);
  const std::string key = hardware_.identity + options + "\n" + source;

  Kernel kernel{.group = group};
  if (const std::optional<std::string> binary = cache_.load(key))
    kernel.program = from_binary(*binary, options);
  if (!kernel.program) {
    log_message(LogLevel::kDebug,
                fmt::format("compiling the OpenCL kernel {}{}", variant.kernel, variant.macros));
    KEEL_ASSIGN(kernel.program, from_source(source, options));
    cache_.store(key, [&] { return binary_of(kernel.program.get()); });
  }
  cl_int code = CL_SUCCESS;
  kernel.handle.reset(
      api().clCreateKernel(kernel.program.get(), fmt::format("keel_{}", variant.kernel).c_str(), &code));
  KEEL_TRY(check(code, "create it"));
  return kernel;
}

Result<ProgramHandle> KernelLibrary::from_source(const std::string& source,
                                                 const std::string& options) const {
  const char* text = source.c_str();
  cl_int code = CL_SUCCESS;
  ProgramHandle program(api().clCreateProgramWithSource(context_, 1, &text, nullptr, &code));
  KEEL_TRY(check(code, "take its source"));
  code = api().clBuildProgram(program.get(), 1, &hardware_.id, options.c_str(), nullptr, nullptr);
  if (code == CL_BUILD_PROGRAM_FAILURE) {
    const std::string log =
        text_info(api().clGetProgramBuildInfo, program.get(), hardware_.id, CL_PROGRAM_BUILD_LOG);
    return error(
        StatusCode::kInternal,
        "the driver cannot compile it. Try the options fp16=0 and subgroups=0, or another device.\n{}",
        trim(log).substr(0, 2000));
  }
  KEEL_TRY(check(code, "compile it"));
  return program;
}

ProgramHandle KernelLibrary::from_binary(const std::string& binary, const std::string& options) const {
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  const std::size_t size = binary.size();
  ProgramHandle program(
      api().clCreateProgramWithBinary(context_, 1, &hardware_.id, &size, &bytes, nullptr, nullptr));
  if (program && api().clBuildProgram(program.get(), 1, &hardware_.id, options.c_str(), nullptr, nullptr) !=
                     CL_SUCCESS) {
    program.reset();
  }
  return program;
}

}  // namespace keel::opencl
