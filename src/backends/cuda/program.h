#pragma once

#include <mutex>
#include <vector>

#include "backends/cuda/blas.h"
#include "backends/cuda/storage.h"
#include "kernels/cuda/lowering.h"
#include "kernels/gpu/replays.h"

namespace keel::cuda {

/// What programs and queues need of their device.
struct Toolkit {
  Toolkit(std::shared_ptr<Context> own, const Options& chosen)
      : context(std::move(own)), options(chosen), kernels(*context) {}

  std::shared_ptr<Context> context;
  Options options;
  Abilities abilities;
  KernelLibrary kernels;
  std::optional<Blas> blas;
};

/// The context must be current in every call.
class Program final : public backend::Program {
 public:
  static Result<std::unique_ptr<Program>> compile(Toolkit& toolkit, const Graph& graph,
                                                  std::span<const backend::Region> parameters,
                                                  std::span<const backend::Region> outputs);
  explicit Program(Toolkit& toolkit) : toolkit_(toolkit) {}

  static std::size_t workspace_bytes(const Graph& graph, const gpu::LaunchList& launch_list);
  std::size_t workspace_bytes() const override { return workspace_bytes_; }
  /// 0 if the program cannot report any.
  CUdeviceptr fault_address(CUdeviceptr workspace) const;

  Status enqueue(CUstream stream, CUdeviceptr workspace, std::span<const std::int64_t> live);

 private:
  Parameters parameters_of(const gpu::Launch& launch, CUdeviceptr workspace,
                           std::span<const std::int64_t> live) const;
  Status launch_all(CUstream stream, CUdeviceptr workspace, std::span<const std::int64_t> live) const;
  bool suits_a_graph(std::span<const std::int64_t> live) const;
  Result<ReplayHandle> capture(CUstream stream, CUdeviceptr workspace,
                               std::span<const std::int64_t> live) const;

  Toolkit& toolkit_;
  gpu::LaunchList launch_list_;
  std::size_t workspace_bytes_ = 0;
  std::vector<Kernel> kernels_;       ///< Of each launch; none for cuBLAS.
  std::vector<CUdeviceptr> buffers_;  ///< Of each binding.
  std::mutex mutex_;
  gpu::Replays<ReplayHandle> replays_;
};

}  // namespace keel::cuda
