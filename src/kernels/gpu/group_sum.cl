// A sum over all work-items of a group.
#ifndef KEEL_GROUP_SUM_CL
#define KEEL_GROUP_SUM_CL
#include "kernels/gpu/views.cl"

STRUCT(GroupSums) { float parts[GROUP + 8]; };
DECLARE_LOCAL(GroupSums, group_sums)

/// Every work-item must call it, and gets the sum. It is also a barrier.
DEVICE float group_sum(LOCAL(GroupSums) group_sums, float x) {
  float sum = 0;
#if HAS_SUBGROUPS
  const float own = SUBGROUP_SUM(x);
  if (SUBGROUP_LANE == 0) IN(group_sums).parts[SUBGROUP_ID] = own;
  BARRIER();
  for (U32 i = 0; i < SUBGROUP_COUNT; ++i) sum += IN(group_sums).parts[i];
  BARRIER();
#else
  IN(group_sums).parts[LOCAL_ID] = x;
  BARRIER();
  if (LOCAL_ID < 8) {
    float eighth = 0;
    UNROLL for (U32 i = 0; i < GROUP; i += 8) eighth += IN(group_sums).parts[i + LOCAL_ID];
    IN(group_sums).parts[GROUP + LOCAL_ID] = eighth;
  }
  BARRIER();
  UNROLL for (U32 i = 0; i < 8; ++i) sum += IN(group_sums).parts[GROUP + i];
#endif
  return sum;
}

#endif
