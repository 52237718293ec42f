if(NOT KEEL_OPENCL_INCLUDE_DIR)
  keel_skip_test(opencl "OpenCL's headers are not installed")
  return()
endif()
# The suite `oclgrind` runs the other cases.
keel_add_tests(opencl LIBRARIES keel_runtime keel_conformance keel_model_generator FILTER -*Oclgrind* LABELS concurrent)

find_file(KEEL_OCLGRIND liboclgrind-rt-icd.so PATHS /usr/lib /usr/local/lib PATH_SUFFIXES oclgrind)
set_source_files_properties(oclgrind_test.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_OCLGRIND="${KEEL_OCLGRIND}")
