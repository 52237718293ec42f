#ifndef KEEL_COMBINE_CL
#define KEEL_COMBINE_CL
#include "kernels/gpu/views.cl"

/// `mode` is a kMode.... An activation of x is multiplied by y.
DEVICE float combine(U32 mode, float x, float y) {
  if (mode == kModeAdd) return x + y;
  if (mode == kModeMul || mode == kModeScale) return x * y;
  // GELU too is x times a logistic function: (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)).
  const float exponent = mode == kModeSilu ? x : 1.5957691216057308F * (x + 0.044715F * x * x * x);
  return x / (1 + exp(-exponent)) * y;
}

#endif
