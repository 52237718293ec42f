#include "backends/cuda/kernel_library.h"

#include "kernels/cuda/images.h"
#include "kernels/cuda/lowering.h"

namespace keel::cuda {

Result<Kernel> KernelLibrary::get(const gpu::Variant& variant) {
  const Entry entry = entry_of(variant);
  const std::lock_guard lock(mutex_);
  ModuleHandle& module = modules_[entry.module];
  if (!module) {
    const void* image = module_image(entry.module);
    if (image == nullptr) return error(StatusCode::kInternal, "this build has no module {}", entry.module);
    KEEL_ASSIGN(module, ModuleHandle::make(context_, "load the kernels", api().cuModuleLoadData, image));
  }
  Kernel kernel{.threads = entry.threads};
  KEEL_TRY(context_.check(api().cuModuleGetFunction(&kernel.function, module.get(), entry.function.c_str()),
                          "load " + entry.function));
  return kernel;
}

Status KernelLibrary::launch(CUstream stream, const Kernel& kernel, std::size_t blocks,
                             Parameters& parameters) const {
  void* only = &parameters;
  return context_.check(api().cuLaunchKernel(kernel.function, static_cast<unsigned>(blocks), 1, 1,
                                             kernel.threads, 1, 1, 0, stream, &only, nullptr),
                        "launch a kernel");
}

}  // namespace keel::cuda
