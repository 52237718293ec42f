#include "kernels/gpu/lower_attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "graph/mixers.h"
#include "kernels/gpu/lowering.h"

namespace keel::gpu {
namespace {

static_assert(kSlotsInPage == kPageSlots);

/// One for each token and each batch of heads that share their keys.
std::size_t attention_jobs(const Arguments& with) {
  const std::size_t groups = with.b.shape[2];
  return with.a.shape[1] * groups * pieces(with.a.shape[2] / groups, kAttentionHeads);
}

std::int64_t context_parts(std::int64_t slots) {
  return std::min<std::int64_t>(ceil_div<std::int64_t>(slots, kLeastContextPart), kMostContextParts);
}

/// With the most room that fits the local memory, in few sizes, so that models share one build.
std::optional<Variant> attention_kernel(std::size_t key_size, std::size_t value_size,
                                        std::size_t local_bytes) {
  constexpr std::size_t kSoftmaxFloats = 8;
  constexpr std::size_t kLeastLanes = 64;
  const std::size_t fewest_lanes = std::clamp(std::bit_ceil(value_size), kLeastLanes, widest_group(1));
  for (const auto& [key_step, lanes] :
       {std::pair<std::size_t, std::size_t>{256, widest_group(1)}, {8, fewest_lanes}}) {
    const std::size_t key_room = round_up(key_size, key_step);
    const std::size_t value_room = round_up(value_size, lanes);
    const std::size_t floats = kAttentionHeads * (key_room + value_room + kAttentionChunk + kSoftmaxFloats);
    if (sizeof(float) * floats + (sizeof(U32) + sizeof(float)) * kAttentionChunk <= local_bytes) {
      return Variant{.kernel = "attention",
                     .macros = fmt::format(" -DKEY_ROOM={} -DVALUE_ROOM={}", key_room, value_room),
                     .most_lanes = lanes,
                     .rooms = {static_cast<U32>(key_room), static_cast<U32>(value_room)}};
    }
  }
  return std::nullopt;
}

/// Up to this many tokens, attention needs the context's parts to fill the device.
U32 few_tokens(const Launch& launch, U32 compute_units) {
  constexpr std::size_t kGroupsForEachUnit = 8;
  Arguments one_token{.a = launch.operands[1].view, .b = launch.operands[2].view};
  one_token.a.shape[1] = 1;
  return static_cast<U32>(
      std::clamp<std::size_t>(kGroupsForEachUnit * compute_units / attention_jobs(one_token), 8, 32));
}

/// For runs of up to `few_rows` tokens: adds the launch with a group for each part, and one that merges the
/// parts.
void add_split_attention(LaunchListBuilder& builder, const Node& node, Launch launch) {
  const Shape& shape = node.type.shape;
  const std::int64_t parts = context_parts(reachable_slots(builder.graph(), node));
  const Operand result = launch.operands[0];
  const std::int64_t tokens = std::min<std::int64_t>(shape[0], launch.settings.few_rows);
  const Operand partial = builder.temporary({DType::kF32, {tokens, shape[1], parts, shape[2] + 2}});
  launch.settings.mode = static_cast<U32>(parts);
  launch.operands[0] = partial;
  launch.groups = [](const Arguments& with) {
    return with.a.shape[1] > with.few_rows ? 0 : attention_jobs(with) * with.mode;
  };
  builder.add(launch);

  launch.variant = {"merge_parts"};
  launch.more.pop_back();  // The mask.
  launch.operands[0] = result;
  launch.operands[1] = partial;
  launch.groups = [](const Arguments& with) {
    return with.result.shape[1] > with.few_rows ? 0 : rows(with.result);
  };
  builder.add(std::move(launch));
}

}  // namespace

void lower_attention(LaunchListBuilder& builder, const Node& node) {
  const std::optional<Variant> kernel = attention_kernel(builder.graph()[node.inputs[1]].type.shape[2],
                                                         node.type.shape[2], builder.limits().local_bytes);
  if (!kernel) return builder.decline();
  lower_attention(builder, node, *kernel);
}

void lower_attention(LaunchListBuilder& builder, const Node& node, const Variant& kernel) {
  TensorType with_log_sum = node.type;
  ++with_log_sum.shape[2];
  Launch launch{
      kernel,
      [](const Arguments& with) { return with.a.shape[1] > with.few_rows ? attention_jobs(with) : 0; },
      {sinks_of(node) ? builder.temporary(with_log_sum, node.extent) : builder.result()},
      {.number = node.attributes.scale},
      {page_table_operand(builder, page_table_of(node)), optional_operand(builder, mask_of(node))}};
  for (std::size_t i = 1; i < launch.operands.size(); ++i)
    launch.operands[i] = builder.operand(node.inputs[i - 1]);
  const U32 few = few_tokens(launch, builder.limits().compute_units);
  const bool splits =
      context_parts(reachable_slots(builder.graph(), node)) > 1 && (node.extent || node.type.shape[0] <= few);
  launch.settings.few_rows = splits ? few : 0;
  builder.add(launch);
  if (splits) add_split_attention(builder, node, launch);
  if (sinks_of(node))
    builder.add(
        {{"sinks"}, group_per_row, {builder.result(), launch.operands[0], builder.operand(sinks_of(node))}});
}

}  // namespace keel::gpu
