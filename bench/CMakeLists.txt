set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(keel_ceiling_probes STATIC ceilings.cpp)
target_link_libraries(keel_ceiling_probes PUBLIC keel_kernels)
add_executable(keel_ceilings print_ceilings.cpp)
target_link_libraries(keel_ceilings PRIVATE keel_ceiling_probes)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(keel_kernel_bench kernel_bench.cpp)
  target_link_libraries(keel_kernel_bench PRIVATE keel_ceiling_probes keel_conformance benchmark::benchmark)
endif()

add_executable(keel_mask_bench mask_bench.cpp)
target_link_libraries(keel_mask_bench PRIVATE keel_scheduler)

add_executable(keel_make_model make_model.cpp)
target_link_libraries(keel_make_model PRIVATE keel_model_generator)

add_library(keel_ggml_backend MODULE ggml_backend.cpp)
