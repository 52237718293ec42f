keel_add_tests(out_of_memory LIBRARIES keel_sweep keel_capi)

add_library(keel_sweep OBJECT parts/allocator.cpp parts/journey.cpp)
target_link_libraries(keel_sweep PUBLIC keel_engine keel_model_generator)
# The replacements for the C library's functions must be seen by every library, and stacks need names.
target_link_options(keel_sweep INTERFACE -rdynamic)
set_source_files_properties(parts/allocator.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-builtin;-fno-sanitize=all")
if(KEEL_SANITIZE)
  set_source_files_properties(parts/allocator.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_SANITIZED)
endif()
