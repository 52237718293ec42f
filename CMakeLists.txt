cmake_minimum_required(VERSION 3.25)

file(STRINGS include/keel/base/version.h version REGEX "^#define KEEL_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/keel/base/version.h)
project(keel VERSION ${version} DESCRIPTION "A tensor runtime for language models" LANGUAGES CXX)

option(KEEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(KEEL_WERROR "Treat compiler warnings as errors" OFF)
option(KEEL_UNITY_BUILD "Compile the files of a folder in batches" ON)
set(KEEL_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(cmake/toolchain.cmake)
include(cmake/layers.cmake)

add_subdirectory(src)
include(cmake/install.cmake)
if(KEEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(NOT KEEL_SANITIZE)
    add_subdirectory(bench)
  endif()
endif()
