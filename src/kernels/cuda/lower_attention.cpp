#include "kernels/cuda/lower_attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "graph/mixers.h"
#include "kernels/gpu/lower_attention.h"
#include "kernels/gpu/lowering.h"

namespace keel::cuda {
namespace {

using gpu::Arguments;
using gpu::Launch;

/// A build of tiled_attention.cuh.
struct Tiling {
  std::string_view name;
  U32 key_size;
  U32 value_size;
  U32 queries;  ///< In a block.
};
constexpr Tiling kTilings[] = {
    {"64", 64, 64, 64}, {"128", 128, 128, 64}, {"256", 256, 256, 32}, {"576", 576, 512, 16}};

/// Fewer queries than this would leave the tensor cores' rows empty.
constexpr U32 kLeastTiledQueries = 16;
constexpr U32 kBlocksForEachUnit = 2;

/// Whether each head is whole runs of eight values, as cache_runs.cuh loads them.
bool has_runs(const View& cache) {
  if (cache.element == gpu::kElementQ8_0) return cache.offset % 2 == 0;
  return cache.element == gpu::kElementF16 && cache.offset % 16 == 0 && cache.strides[3] == 1 &&
         (cache.shape[3] | cache.strides[2] | cache.strides[1]) % 8 == 0;
}

U32 family_of(const Arguments& with) { return with.a.shape[2] / with.b.shape[2]; }

// For a tiled launch, `mode` is the number of queries in a block.
std::size_t tiled_job_blocks(const Arguments& with) {
  return with.b.shape[2] * gpu::pieces(family_of(with), with.mode);
}
std::size_t split_job_blocks(const Arguments& with) {
  return with.b.shape[2] * gpu::pieces(family_of(with), gpu::kAttentionHeads);
}

/// Cutting the contexts adds at most `count` jobs to those with whole ones.
std::size_t most_tiled_jobs(const Arguments& with) {
  const U32 whole = with.a.shape[1] / with.few_rows;
  return whole == 0 ? 0 : whole + with.count;
}

/// The settings that attention_plan.cuh describes.
Arguments plan_settings(const Launch& launch, const Tiling* tiling, bool can_split, U32 units) {
  Arguments with{.a = launch.operands[kA].view, .b = launch.operands[kB].view};
  const auto jobs_to_fill = [&](std::size_t job_blocks) {
    return static_cast<U32>(gpu::pieces(std::size_t{kBlocksForEachUnit} * units, job_blocks));
  };
  with.share = jobs_to_fill(split_job_blocks(with));
  with.count = with.many_rows = 1;
  with.few_rows = std::numeric_limits<U32>::max();
  if (tiling == nullptr) return with;
  with.mode = tiling->queries;
  with.count = jobs_to_fill(tiled_job_blocks(with));
  with.many_rows = std::max(tiling->queries / family_of(with), 1U);
  with.few_rows = can_split ? std::min(ceil_div(kLeastTiledQueries, family_of(with)), with.many_rows) : 1;
  with.jobs = static_cast<U32>(most_tiled_jobs(with));
  return with;
}

gpu::Operand add_plan(gpu::LaunchListBuilder& builder, const Node& node, Launch launch) {
  const Arguments& with = launch.settings;
  const std::string key =
      fmt::format("attention {} {} {} {} {} {}", node.inputs[3].id, reachable_slots(builder.graph(), node),
                  with.few_rows, with.many_rows, with.count, with.share);
  return builder.once(key, [&] {
    const std::size_t tokens = with.a.shape[1];
    const std::size_t bytes = sizeof(PlanHeader) + sizeof(TokenParts) * tokens +
                              sizeof(AttentionJob) * (with.jobs + tokens + with.share);
    const gpu::Operand plan = launch.more[kPlan - kMore] =
        builder.temporary({DType::kI32, {static_cast<std::int64_t>(bytes / sizeof(U32))}});
    launch.variant = {"plan_attention"};
    launch.groups = [](const Arguments& live) -> std::size_t { return live.a.shape[1] > 0 ? 1 : 0; };
    builder.add(launch);
    return plan;
  });
}

}  // namespace

void lower_attention(gpu::LaunchListBuilder& builder, const Node& node, const Abilities& abilities) {
  const Shape& shape = node.type.shape;
  const auto key_size = static_cast<U32>(builder.graph()[node.inputs[0]].type.shape[2]);
  const auto size = std::max(key_size, static_cast<U32>(shape[2]));
  if (size > kLargestHead) return builder.decline();
  Launch launch{.more = {gpu::page_table_operand(builder, page_table_of(node)),
                         gpu::optional_operand(builder, mask_of(node)),
                         {},
                         gpu::optional_operand(builder, sinks_of(node))}};
  for (std::size_t i = kA; i <= kD; ++i) launch.operands[i] = builder.operand(node.inputs[i - 1]);

  const auto* tiling = std::ranges::find_if(
      kTilings, [&](const Tiling& each) { return key_size <= each.key_size && shape[2] <= each.value_size; });
  if (tiling == std::end(kTilings) || !abilities.tensor_cores) tiling = nullptr;
  const bool can_split = size <= kLargestSplitHead;
  if (!has_runs(launch.operands[kB].view) || !has_runs(launch.operands[kC].view) ||
      (tiling == nullptr && !can_split))
    return gpu::lower_attention(builder, node, {"attention"});

  launch.settings = plan_settings(launch, tiling, can_split, builder.limits().compute_units);
  launch.settings.number = node.attributes.scale;
  launch.more[kPlan - kMore] = add_plan(builder, node, launch);
  const Arguments plan = launch.settings;
  const bool may_tile = plan.jobs > 0;
  const bool may_split = plan.few_rows > 1;
  const std::int64_t more_parts =
      (may_tile ? plan.count * std::min<std::int64_t>(plan.many_rows, shape[0]) : 0) +
      (may_split ? plan.share : 0);
  launch.operands[kResult] =
      builder.temporary({DType::kF32, {shape[0] + more_parts, shape[1], shape[2] + 2}});

  if (may_tile && tiling != nullptr) {
    launch.variant = {.kernel = "tiled_attention", .build_name = tiling->name};
    launch.groups = [](const Arguments& with) { return most_tiled_jobs(with) * tiled_job_blocks(with); };
    builder.add(launch);
  }
  if (may_split) {
    launch.variant = {"split_attention"};
    launch.settings.mode = std::bit_ceil(size / 8);
    // A block takes further jobs in turn, so a long prompt does not start thousands that have none.
    launch.groups = [](const Arguments& with) {
      return with.a.shape[1] == 0
                 ? 0
                 : (std::min(with.a.shape[1], gpu::kBatchUses) + with.share) * split_job_blocks(with);
    };
    builder.add(launch);
  }
  launch.variant = {"merge_attention"};
  launch.operands[kC] = builder.result();
  launch.groups = [](const Arguments& with) { return gpu::rows(with.a); };
  builder.add(std::move(launch));
}

}  // namespace keel::cuda
