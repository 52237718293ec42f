#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/graph/graph.h"
#include "kernels/gpu/arguments.h"

namespace keel::gpu {

/// The most work-items that the kernels can keep busy, for a VECTOR of 4 or 8.
constexpr std::size_t widest_group(std::size_t vector) {
  return std::size_t{kSumParts} * kPanelRows / vector;
}

/// One build of one kernel.
struct Variant {
  std::string_view kernel;                   ///< Its file is KERNEL.cl, and its function keel_KERNEL.
  std::string macros;                        ///< Such as " -DCENTRED=1".
  bool scalar = false;                       ///< Whether VECTOR must be 1.
  std::size_t most_lanes = widest_group(1);  ///< In the vectors of a whole group.
  std::string_view build_name;               ///< Where kernels are built ahead of time: keel_KERNEL_NAME.
  std::array<U32, 2> rooms{};                ///< Of attention.cl: the macros KEY_ROOM and VALUE_ROOM.
};

/// A view, and the buffer that it is in.
struct Operand {
  static constexpr int kAbsent = -1;
  static constexpr int kWorkspace = -2;

  int buffer = kAbsent;  ///< Otherwise the number of a binding.
  View view{};
  Extent extent;
  int first_axis = 0;  ///< Where among the view's four axes the value's axis 0 is.
  bool is_page_table = false;

  View live_view(std::span<const std::int64_t> live, std::size_t workspace_offset) const {
    View now = view;
    if (buffer == kWorkspace) now.offset += workspace_offset;
    if (extent) now.shape[first_axis] = static_cast<U32>(live[static_cast<std::size_t>(extent.id)]);
    return now;
  }
  Strip strip(std::size_t workspace_offset) const {
    if (buffer == kAbsent) return {0, 0, kAbsentStride};
    return {view.offset + (buffer == kWorkspace ? workspace_offset : 0), view.strides[1], view.strides[2]};
  }
};

/// The views of Arguments, in the order of a kernel's buffers.
inline constexpr std::array kViews = {&Arguments::result, &Arguments::a, &Arguments::b, &Arguments::c,
                                      &Arguments::d};

/// One kernel of a program, complete but for what changes between runs.
struct Launch {
  Variant variant;
  /// How many groups to start; 0 if the kernel has nothing to do at these sizes.
  std::size_t (*groups)(const Arguments&) = nullptr;
  std::array<Operand, kViews.size()> operands;
  Arguments settings{};
  std::vector<Operand> more;  ///< Up to kMostExtraOperands further operands, which may be read or written.
  /// Or up to kMostStrips, each of which the kernel gets as a Strip of the view's axes 1 and 2.
  std::vector<Operand> strips;
  /// If set, completes the settings that depend on the live sizes.
  void (*adjust)(Arguments&) = nullptr;

  Arguments arguments(std::span<const std::int64_t> live, std::size_t workspace_offset) const {
    Arguments all = settings;
    for (std::size_t i = 0; i < operands.size(); ++i)
      all.*kViews[i] = operands[i].live_view(live, workspace_offset);
    if (adjust != nullptr) adjust(all);
    return all;
  }
};

void for_each_operand(Launch& launch, const auto& visit) {
  for (Operand& operand : launch.operands) visit(operand);
  for (Operand& operand : launch.more) visit(operand);
  for (Operand& operand : launch.strips) visit(operand);
}

}  // namespace keel::gpu
