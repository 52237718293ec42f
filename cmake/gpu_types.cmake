# The weight types, for the GPU backends that compile their kernels ahead of time.

include(${CMAKE_CURRENT_LIST_DIR}/dtypes.cmake)
set(dtype_table ${PROJECT_SOURCE_DIR}/src/tensor/dtypes.def)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${dtype_table})
keel_read_weight_types(${dtype_table} KEEL_WEIGHT_TYPES)

list(TRANSFORM KEEL_WEIGHT_TYPES REPLACE ":.*" "" OUTPUT_VARIABLE KEEL_WEIGHT_TYPE_NAMES)

# keel_decoder_macros(TYPE VARIABLE)
#
# Gives the macros that select a type's decoder. For OpenCL, src/kernels/gpu/panels.cpp derives the same at run time.
function(keel_decoder_macros type variable)
  string(REGEX MATCH "(^|;)${type}:([0-9]+):([0-9]+):([0-9]+)" row "${KEEL_WEIGHT_TYPES}")
  set(values ${CMAKE_MATCH_2})
  set(bytes ${CMAKE_MATCH_3})
  math(EXPR head "${CMAKE_MATCH_4} % 4")
  if(values EQUAL 1) # In a panel, the block of a float type is a slice of 32 values.
    set(values 32)
    math(EXPR bytes "32 * ${bytes}")
  endif()
  math(EXPR odd "${bytes} % 4")
  if(NOT head EQUAL odd) # The bytes that fill no word are not in the first field, so they come last.
    set(head 0)
  endif()
  set(${variable} TYPE_${type} BLOCK_VALUES=${values} BLOCK_BYTES=${bytes} HEAD_BYTES=${head} PARENT_SCOPE)
endfunction()
