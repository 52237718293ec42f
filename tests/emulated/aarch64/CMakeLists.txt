# The device layers and their tests, compiled for other processors and run under qemu-user.
find_program(KEEL_AARCH64_COMPILER aarch64-linux-gnu-g++)
find_program(KEEL_QEMU_AARCH64 qemu-aarch64)
find_path(KEEL_GOOGLETEST_SOURCES src/gtest-all.cc PATHS /usr/src/googletest/googletest)
if(KEEL_SANITIZE OR CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  return()
elseif(NOT KEEL_AARCH64_COMPILER OR NOT KEEL_QEMU_AARCH64 OR NOT KEEL_GOOGLETEST_SOURCES)
  message(STATUS "No tests for AArch64: they need its g++, qemu-user and GoogleTest's sources")
  return()
endif()

include(ExternalProject)
set(folder ${PROJECT_BINARY_DIR}/aarch64)
ExternalProject_Add(keel_aarch64
  SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/project
  BINARY_DIR ${folder}
  CMAKE_ARGS -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
             -DCMAKE_CXX_COMPILER=${KEEL_AARCH64_COMPILER} -DKEEL_WERROR=${KEEL_WERROR}
             -DKEEL_UNITY_BUILD=${KEEL_UNITY_BUILD} -DGOOGLETEST=${KEEL_GOOGLETEST_SOURCES}
  BUILD_COMMAND ${CMAKE_COMMAND} --build . --parallel 2
  BUILD_ALWAYS ON
  INSTALL_COMMAND "")

add_test(NAME aarch64_neon COMMAND ${KEEL_QEMU_AARCH64} -cpu neoverse-n1 ${folder}/keel_cross_tests)
add_test(NAME aarch64_without_dot_product
         COMMAND ${KEEL_QEMU_AARCH64} -cpu cortex-a53 ${folder}/keel_cross_tests
                 --gtest_filter=Devices.*:*/rope:*/layer_norm)
set_tests_properties(aarch64_neon PROPERTIES ENVIRONMENT KEEL_EXPECTED_ISA=neon)
set_tests_properties(aarch64_without_dot_product PROPERTIES ENVIRONMENT KEEL_EXPECTED_ISA=portable)
set_tests_properties(aarch64_neon aarch64_without_dot_product PROPERTIES LABELS "cross;neon" TIMEOUT 900)
