cmake_minimum_required(VERSION 3.25)
project(keel VERSION 0.1.0 DESCRIPTION "A tensor runtime for language models" LANGUAGES CXX)

option(KEEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KEEL_WERROR "Treat compiler warnings as errors" OFF)
set(KEEL_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(cmake/toolchain.cmake)
include(cmake/layers.cmake)

add_subdirectory(src)
if(KEEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT KEEL_SANITIZE)
    add_subdirectory(bench)
  endif()
endif()
