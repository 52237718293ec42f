# Only the headers are needed to build: the loader is opened at run time.
find_path(KEEL_OPENCL_INCLUDE_DIR CL/cl.h)
if(KEEL_OPENCL_INCLUDE_DIR)
  keel_add_layer(opencl USES gpu_kernels)
  target_include_directories(keel_opencl SYSTEM PUBLIC ${KEEL_OPENCL_INCLUDE_DIR})
else()
  add_subdirectory(absent)
endif()
