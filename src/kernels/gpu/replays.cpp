#include "kernels/gpu/replays.h"

#include <algorithm>

namespace keel::gpu {

std::vector<ExtentUse> sort_extents(LaunchList& launch_list, std::size_t extents) {
  std::vector<ExtentUse> uses(extents, ExtentUse::kNone);
  const auto for_each_extent = [&](const auto& visit) {
    for (Launch& launch : launch_list.launches) {
      for_each_operand(launch, [&](Operand& operand) {
        if (operand.extent) visit(operand, uses[operand.extent.id], kFirstLiveWord + operand.extent.id);
      });
    }
  };
  for_each_extent([](const Operand& operand, ExtentUse& use, std::size_t word) {
    const bool can_be_read = operand.is_page_table && word < kFaultRoom / sizeof(U32);
    use = std::max(use, can_be_read ? ExtentUse::kOnDevice : ExtentUse::kInLaunches);
  });
  for_each_extent([](Operand& operand, ExtentUse use, std::size_t word) {
    if (use != ExtentUse::kOnDevice) return;
    operand.view.live_word = static_cast<U32>(word);
    operand.extent = {};
  });
  return uses;
}

}  // namespace keel::gpu
