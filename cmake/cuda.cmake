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

# There is one module for each weight type, and one for the kernels that read no weights.
set(KEEL_CUDA_MODULES common ${KEEL_WEIGHT_TYPE_NAMES})

# keel_cuda_module(MODULE SOURCE_VARIABLE MACROS_VARIABLE)
#
# Gives a module's source file and the macros to compile it with.
function(keel_cuda_module module source_variable macros_variable)
  set(source common.cu)
  set(macros "")
  if(NOT module STREQUAL "common")
    set(source typed.cu)
    keel_decoder_macros(${module} macros)
    list(PREPEND macros WEIGHT_TYPE=${module})
  endif()
  set(${source_variable} ${PROJECT_SOURCE_DIR}/src/kernels/cuda/${source} PARENT_SCOPE)
  set(${macros_variable} ${macros} PARENT_SCOPE)
endfunction()
