// Activations, and the ways to combine two values.
#ifndef KEEL_COMBINE_CL
#define KEEL_COMBINE_CL
#include "kernels/gpu/views.cl"

DEVICE float sigmoid(float x) { return 1 / (1 + exp(-x)); }
DEVICE float softplus(float x) { return fmax(x, 0.0F) + log1p(exp(-fabs(x))); }
DEVICE float silu(float x) { return x / (1 + exp(-x)); }

/// An activation of x times y. `mode` is kModeSilu, kModeGelu, kModeSigmoid or kModeClampedGated, and only the last
/// has a slope and a limit.
DEVICE float gated(U32 mode, float x, float y, float slope, float limit) {
  // GELU too is x times a logistic function: (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)).
  float exponent = mode == kModeGelu ? 1.5957691216057308F * (x + 0.044715F * x * x * x) : x;
  if (mode == kModeClampedGated) {
    x = x > limit ? limit : x;
    y = y < -limit ? -limit : y;
    y = (y > limit ? limit : y) + 1;
    exponent = slope * x;
  }
  return (mode == kModeSigmoid ? 1 : x) / (1 + exp(-exponent)) * y;
}

#endif
