if(KEEL_HAS_CUDA)
  find_path(KEEL_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${KEEL_CUDA_INCLUDE_DIR})
  find_path(KEEL_NCCL_INCLUDE_DIR nccl.h HINTS ${KEEL_CUDA_INCLUDE_DIR})
endif()
if(NOT KEEL_HAS_CUDA OR NOT KEEL_CUBLAS_INCLUDE_DIR OR NOT KEEL_NCCL_INCLUDE_DIR)
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "Skipped: needs nvcc, cublas_v2.h and nccl.h")
  set_tests_properties(cuda PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

add_subdirectory(standin)
add_subdirectory(out_of_memory)

keel_add_tests(cuda LIBRARIES keel_runtime keel_conformance keel_model_generator keel_standin LABELS concurrent)
target_sources(keel_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/process.cpp ${PROJECT_SOURCE_DIR}/tests/support/engine_helpers.cpp)
target_compile_definitions(keel_cuda_tests PRIVATE
  KEEL_PROGRAM="$<TARGET_FILE:keel_cli>" KEEL_BUILD_FOLDER="${PROJECT_BINARY_DIR}"
  KEEL_STANDIN_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/standin" KEEL_CUDA_MAJOR="${KEEL_CUDA_MAJOR}"
  KEEL_CUDA_MODULES_FOLDER="${PROJECT_BINARY_DIR}/src/kernels/cuda"
  KEEL_CHECK_SCRIPT="${PROJECT_SOURCE_DIR}/scripts/check-cuda")
add_dependencies(keel_cuda_tests keel_cli)
