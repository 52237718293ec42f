# The device layers and their tests, compiled for other processors and run under qemu-user.
find_program(KEEL_AARCH64_COMPILER aarch64-linux-gnu-g++)
find_program(KEEL_QEMU_AARCH64 qemu-aarch64)
find_path(KEEL_GOOGLETEST_SOURCES src/gtest-all.cc PATHS /usr/src/googletest/googletest)
if(NOT KEEL_AARCH64_COMPILER OR NOT KEEL_QEMU_AARCH64 OR NOT KEEL_GOOGLETEST_SOURCES)
  keel_skip_test(aarch64 "it takes g++-aarch64-linux-gnu, qemu-user and GoogleTest's sources")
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

keel_add_test(aarch64_neon LABELS aarch64 ENVIRONMENT KEEL_EXPECTED_ISA=neon
  COMMAND ${KEEL_QEMU_AARCH64} -cpu neoverse-n1 ${folder}/keel_cross_tests)
keel_add_test(aarch64_without_dot_product LABELS aarch64 ENVIRONMENT KEEL_EXPECTED_ISA=portable
  COMMAND ${KEEL_QEMU_AARCH64} -cpu cortex-a53 ${folder}/keel_cross_tests --gtest_filter=Devices.*:*/rope:*/layer_norm)
