keel_add_tests(backends LIBRARIES keel_backends keel_conformance LABELS concurrent)

if(KEEL_CUDA AND NOT KEEL_HAS_CUDA)
  keel_skip_test(cuda_backend "nvcc was not found, so the CUDA backend was not compiled" backends)
endif()
