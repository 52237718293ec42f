// Deals the attention of a run out as jobs, once for all layers of a kind. The ranges d are data, so this
// must happen on the card.
//
// Consecutive tokens whose ranges overlap, as those of one sequence do, go to tiled_attention.cuh if there
// are at least `few_rows` of them, up to `many_rows` in a job. Each other token goes to split_attention.cuh.
// The contexts are then cut into parts, so that there are about `count` tiled jobs and `share` split ones, or
// more if there are more tokens. The plan has room for `jobs` tiled ones.
#pragma once

#include "kernels/gpu/context_parts.cl"

constexpr U32 kPartStep = 32;
constexpr U32 kLeastTiledPart = 128;
constexpr U32 kLeastSplitPart = 64;

DEVICE Paging paging_in(const Parameters& p) {
  return paging_of(buffer_at(p, kPageTable), view_at(p, kPageTable), p.args.b, fault_of(p), p.args.run);
}
DEVICE Range range_in(const Parameters& p, U32 token) {
  return range_of(buffer_at(p, kD), p.args.d, token, paging_in(p).slots, fault_of(p), p.args.run);
}

/// Without a mask, 0.
DEVICE float mask_in(const Parameters& p, U32 token, U32 column) {
  if (!is_present(p, kMask)) return 0;
  const View& mask = view_at(p, kMask);
  return column < mask.shape[3] ? load_element(buffer_at(p, kMask), mask, token * mask.strides[2] + column)
                                : -INFINITY;
}

struct Plan {
  DEVICE explicit Plan(const Parameters& p)
      : header(start_of<PlanHeader>(p, kPlan)),
        parts(reinterpret_cast<TokenParts*>(header + 1)),
        tiled(reinterpret_cast<AttentionJob*>(parts + p.args.a.shape[1])),
        split(tiled + p.args.jobs) {}

  PlanHeader* header;
  TokenParts* parts;
  AttentionJob* tiled;
  AttentionJob* split;
};

/// Where a head's values, highest score and sum of weights go, for one part of a token's context.
DEVICE float* partial_result(const Parameters& p, const Plan& plan, U32 token, U32 head, U32 part) {
  return start_of<float>(p, kResult) +
         ((plan.parts[token].first_row + part) * p.args.a.shape[2] + head) * p.args.result.shape[3];
}

/// The job that starts at a token, with the whole context. Its `part` is 1 if it is tiled.
DEVICE AttentionJob whole_job(const Parameters& p, U32 token) {
  const Range first = range_in(p, token);
  AttentionJob job{token, 1, first.begin, first.end, 1};
  for (; job.tokens < p.args.many_rows && token + job.tokens < p.args.a.shape[1]; ++job.tokens) {
    const Range next = range_in(p, token + job.tokens);
    if (next.begin >= job.end || next.end <= job.begin) break;
    job.begin = smaller(job.begin, next.begin);
    job.end = larger(job.end, next.end);
  }
  return job.tokens >= p.args.few_rows ? job : AttentionJob{token, 1, first.begin, first.end, 0};
}

DEVICE U32 part_size(U64 slots, U32 jobs, U32 least) {
  const U64 steps = (slots / jobs + kPartStep) / kPartStep;
  return larger(static_cast<U32>(steps < (1U << 26) ? steps : 1U << 26) * kPartStep, least);
}

/// It takes a few microseconds, so one thread does it.
DEVICE void plan_attention(const Parameters& p) {
  if (threadIdx.x != 0) return;
  const U32 tokens = p.args.a.shape[1];
  U64 tiled_slots = 0;
  U64 split_slots = 0;
  for (U32 token = 0; token < tokens;) {
    const AttentionJob job = whole_job(p, token);
    tiled_slots += job.part != 0 ? job.end - job.begin : 0;
    split_slots += job.part != 0 ? 0 : job.end - job.begin;
    token += job.tokens;
  }
  const U32 tiled_size = part_size(tiled_slots, p.args.count, kLeastTiledPart);
  const U32 split_size = part_size(split_slots, p.args.share, kLeastSplitPart);

  const Plan plan(p);
  PlanHeader header{};
  U32 row = 0;
  for (U32 token = 0; token < tokens;) {
    const AttentionJob job = whole_job(p, token);
    const U32 size = job.part != 0 ? tiled_size : split_size;
    const U32 parts = larger(ceil_div(job.end - job.begin, size), 1);
    AttentionJob* const jobs =
        job.part != 0 ? plan.tiled + header.tiled_jobs : plan.split + header.split_jobs;
    for (U32 part = 0; part < parts; ++part) {
      const U32 begin = job.begin + part * size;
      jobs[part] = {token, job.tokens, begin, begin + smaller(job.end - begin, size), part};
    }
    header.tiled_jobs += job.part != 0 ? parts : 0;
    header.split_jobs += job.part != 0 ? 0 : parts;
    for (U32 i = 0; i < job.tokens; ++i, row += parts) plan.parts[token++] = {row, parts};
  }
  *plan.header = header;
}
