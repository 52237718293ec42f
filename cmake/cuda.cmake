# Finds nvcc. Nothing of CUDA is linked: the driver, cuBLAS and NCCL are opened at run time.

option(KEEL_CUDA "Build the CUDA backend if nvcc is found" ON)
set(KEEL_CUDA_ARCHITECTURES "75;80;90;100;120" CACHE STRING
  "Cards to build machine code for. Each also serves the later ones of its generation, and PTX serves the rest")

set(KEEL_HAS_CUDA OFF)
if(NOT KEEL_CUDA OR CMAKE_CROSSCOMPILING)
  return()
endif()
find_program(KEEL_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
if(KEEL_NVCC)
  file(REAL_PATH ${KEEL_NVCC} toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  find_path(KEEL_CUDA_INCLUDE_DIR cuda.h HINTS ${toolkit}/../include)
  execute_process(COMMAND ${KEEL_NVCC} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  string(REGEX MATCH "release ([0-9]+)" banner "${banner}")
endif()
if(NOT KEEL_NVCC OR NOT KEEL_CUDA_INCLUDE_DIR OR NOT CMAKE_MATCH_1 GREATER_EQUAL 12)
  message(STATUS "nvcc 12 or later was not found: building without CUDA")
  return()
endif()
set(KEEL_HAS_CUDA ON)
set(KEEL_CUDA_MAJOR ${CMAKE_MATCH_1})

execute_process(COMMAND ${KEEL_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
foreach(architecture ${KEEL_CUDA_ARCHITECTURES})
  if(NOT known MATCHES "sm_${architecture}\n")
    message(STATUS "This nvcc does not know sm_${architecture}: such cards get PTX")
    list(REMOVE_ITEM KEEL_CUDA_ARCHITECTURES ${architecture})
  endif()
endforeach()

# Each type of weight, with the values and the bytes of its block in a panel.
set(KEEL_CUDA_TYPES
  F32:32:128 F16:32:64 BF16:32:64 Q4_0:32:18 Q4_1:32:20 Q5_0:32:22 Q5_1:32:24 Q8_0:32:34 IQ4_NL:32:18 MXFP4:32:17
  Q2_K:256:84 Q3_K:256:110 Q4_K:256:144 Q5_K:256:176 Q6_K:256:210 IQ4_XS:256:136)
list(TRANSFORM KEEL_CUDA_TYPES REPLACE ":.*" "" OUTPUT_VARIABLE KEEL_CUDA_MODULES)
list(PREPEND KEEL_CUDA_MODULES common)

# keel_cuda_module(MODULE SOURCE_VARIABLE MACROS_VARIABLE)
function(keel_cuda_module module source_variable macros_variable)
  set(source common.cu)
  set(macros "")
  if("${KEEL_CUDA_TYPES}" MATCHES "(^|;)${module}:([0-9]+):([0-9]+)")
    set(source typed.cu)
    math(EXPR head "${CMAKE_MATCH_3} % 4 * (32 / ${CMAKE_MATCH_2})") # K-quants have their odd piece last.
    set(macros WEIGHT_TYPE=${module} TYPE_${module} BLOCK_VALUES=${CMAKE_MATCH_2} BLOCK_BYTES=${CMAKE_MATCH_3}
      HEAD_BYTES=${head})
  endif()
  set(${source_variable} ${PROJECT_SOURCE_DIR}/src/kernels/cuda/${source} PARENT_SCOPE)
  set(${macros_variable} ${macros} PARENT_SCOPE)
endfunction()
