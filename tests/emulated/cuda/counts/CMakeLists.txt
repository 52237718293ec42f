# scripts/count-cuda builds and runs it.
add_executable(keel_cuda_counts EXCLUDE_FROM_ALL main.cpp)
target_include_directories(keel_cuda_counts PRIVATE ..)
target_link_libraries(keel_cuda_counts PRIVATE keel_runtime keel_conformance keel_model_generator keel_standin)
