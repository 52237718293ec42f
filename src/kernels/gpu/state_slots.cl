// The slots of a recurrent state that a token reads and writes.
#ifndef KEEL_STATE_SLOTS_CL
#define KEEL_STATE_SLOTS_CL
#include "kernels/gpu/views.cl"

typedef struct {
  U32 source;
  U32 destination;
  bool are_valid;
} StateSlots;

/// A slot that is not below `limit` is reported as a fault of this kind.
DEVICE StateSlots state_slots(GLOBAL const U8* buffer, View view, U32 token, U32 limit,
                              GLOBAL struct Fault* fault, U32 run, U32 kind) {
  const U32 source = (U32)chosen_index(buffer, view, 2 * token);
  const U32 destination = (U32)chosen_index(buffer, view, 2 * token + 1);
  const StateSlots slots = {source, destination, larger(source, destination) < limit};
  if (!slots.are_valid) report(fault, run, kind, (I32)(source >= limit ? source : destination), 0, limit);
  return slots;
}

#endif
