keel_add_tests(out_of_memory LIBRARIES keel_engine keel_model_generator)
# The replacements for the C library's functions must be seen by every library, and stacks need names.
set_target_properties(keel_out_of_memory_tests PROPERTIES ENABLE_EXPORTS ON)
set_source_files_properties(allocator.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-builtin;-fno-sanitize=all")
if(KEEL_SANITIZE)
  set_source_files_properties(allocator.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_SANITIZED)
endif()
