# The OpenCL kernels under Intel's GPU compiler, which needs no GPU. Its package is not installed, since that would add a driver.
if(NOT KEEL_OPENCL_INCLUDE_DIR OR NOT EXISTS ${KEEL_OCLOC_ROOT}/usr/bin/ocloc)
  keel_skip_test(ocloc "it takes OpenCL's headers and the files of intel-opencl-icd")
  return()
endif()
keel_add_tests(ocloc LIBRARIES keel_conformance keel_process)
target_compile_definitions(keel_ocloc_tests PRIVATE KEEL_OCLOC_ROOT="${KEEL_OCLOC_ROOT}")
