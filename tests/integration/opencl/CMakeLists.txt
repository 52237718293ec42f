keel_add_tests(opencl LIBRARIES keel_runtime keel_conformance keel_model_generator LABELS concurrent)

find_file(KEEL_OCLGRIND liboclgrind-rt-icd.so PATHS /usr/lib /usr/local/lib PATH_SUFFIXES oclgrind)
set_source_files_properties(oclgrind_test.cpp PROPERTIES COMPILE_DEFINITIONS KEEL_OCLGRIND="${KEEL_OCLGRIND}")
