if(KEEL_HAS_CUDA)
  find_path(KEEL_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${KEEL_CUDA_INCLUDE_DIR})
  find_path(KEEL_NCCL_INCLUDE_DIR nccl.h HINTS ${KEEL_CUDA_INCLUDE_DIR})
endif()
if(NOT KEEL_HAS_CUDA OR NOT KEEL_CUBLAS_INCLUDE_DIR OR NOT KEEL_NCCL_INCLUDE_DIR)
  keel_skip_test(cuda "it takes nvcc, cublas_v2.h and nccl.h")
  return()
endif()

add_subdirectory(standin)
add_subdirectory(counts)
add_subdirectory(out_of_memory)

keel_add_tests(cuda LIBRARIES keel_runtime keel_conformance keel_engine_helpers keel_process keel_standin
  LABELS concurrent)
target_compile_definitions(keel_cuda_tests PRIVATE KEEL_CUDA_MAJOR="${KEEL_CUDA_MAJOR}")
keel_add_test(cuda_recorded COMMAND keel_recorded_tests --gtest_filter=*Cuda* LABELS cuda)
