keel_add_tests(out_of_memory LIBRARIES keel_sweep keel_capi)

add_library(keel_sweep OBJECT ${PROJECT_SOURCE_DIR}/tests/support/out_of_memory/allocator.cpp ${PROJECT_SOURCE_DIR}/tests/support/out_of_memory/journey.cpp)
target_link_libraries(keel_sweep PUBLIC keel_runtime keel_model_generator)
# The replacements for the C library's functions must be seen by every library, and stacks need names.
target_link_options(keel_sweep INTERFACE -rdynamic)
set_source_files_properties(${PROJECT_SOURCE_DIR}/tests/support/out_of_memory/allocator.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-builtin;-fno-sanitize=all")
if(KEEL_SANITIZE)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/tests/support/out_of_memory/allocator.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_SANITIZED)
endif()
