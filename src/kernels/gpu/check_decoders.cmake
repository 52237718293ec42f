# cmake -DTABLE=dtypes.def -P check_decoders.cmake
# Fails if a weight type has no decoder in decoders.cl. OpenCL compiles its kernels at run time, so without
# this check a missing decoder would be found by a user.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../../cmake/dtypes.cmake)

keel_read_weight_types(${TABLE} types)
list(TRANSFORM types REPLACE ":.*" "")
file(READ ${CMAKE_CURRENT_LIST_DIR}/decoders.cl decoders)
file(READ ${CMAKE_CURRENT_LIST_DIR}/grid_decoders.cl grid_decoders)
string(APPEND decoders "${grid_decoders}")
foreach(type ${types})
  if(NOT decoders MATCHES "\n#(el)?if defined\\(TYPE_${type}\\)\n")
    message(SEND_ERROR "The weight type ${type} has no GPU decoder. "
                       "Add `#elif defined(TYPE_${type})` to src/kernels/gpu/decoders.cl.")
  endif()
endforeach()
