#pragma once

#include <string>

#include "kernels/cuda/parameters.h"
#include "kernels/gpu/launch_list_builder.h"

// Turns a graph into launches of the CUDA kernels and of those that OpenCL has too. It calls no CUDA.

namespace keel::cuda {

struct Abilities {
  U32 multiprocessors = 1;
  bool cublas = true;
  bool tensor_cores = true;
  bool bf16 = true;
  std::size_t expanded_bytes = 0;  ///< The most that is decoded for cuBLAS at once.
};

/// Up to this many tokens, weights are multiplied as they are stored, and a run is a captured graph.
inline constexpr U32 kFewTokens = gpu::kBatchUses;

/// Stands for a call of cuBLAS: result [T, N] = a [T, K] times b [K, N].
inline constexpr std::string_view kGemm = "gemm";

Result<gpu::LaunchList> make_launch_list(const Graph& graph, std::span<const gpu::Binding> bindings,
                                         const Abilities& abilities);

/// A kernel's function, the module that holds it, and the size of its blocks.
struct Entry {
  std::string function;
  std::string_view module;
  U32 threads = 0;
};
Entry entry_of(const gpu::Variant& variant);

}  // namespace keel::cuda
