#pragma once

#include <string>

#include "kernels/gpu/launch_list.h"

// Turns a graph into launches of the shared kernels, and of those that use Vulkan's optional features. It
// calls no Vulkan.

namespace keel::vulkan {

using gpu::U32;

inline constexpr U32 kGroup = 128;  ///< The work-items in a group, which every device allows.

/// The specialization constants of prelude.glsl.
struct Constants {
  U32 key_room = 4;
  U32 value_room = 4;
  U32 limits_loops = 0;
  U32 subgroup_size = 32;
  /// Of a cooperative matrix product.
  U32 matrix_uses = 16;
  U32 matrix_rows = 16;
  U32 matrix_depth = 16;
};

struct Abilities {
  gpu::Limits limits;
  bool subgroups = false;
  bool integer_dot = false;
  bool cooperative_matrices = false;
};

/// The local memory of cooperative_matmul.glsl, rounded up.
inline constexpr std::size_t kCooperativeLocalBytes = 27 << 10;

Result<gpu::LaunchList> make_launch_list(const Graph& graph, std::span<const gpu::Binding> bindings,
                                         const Abilities& abilities);

/// The name that `shader_code` takes.
std::string shader_of(const gpu::Variant& variant, const Abilities& abilities);

/// An upper estimate of what one group of a launch does, in multiply-adds or in what takes as long. It holds
/// for all page tables whose sizes have as many bits as the live ones.
std::uint64_t work_of_group(const gpu::Launch& launch, const gpu::Arguments& with,
                            std::span<const std::int64_t> live);

}  // namespace keel::vulkan
