#include "cuda_language.h"
// The language comes first.
#include "kernels/cuda/common.cu"
