# The CPU backend on the x86 processors that this machine may not be.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512/dpbf16.h)
find_program(KEEL_QEMU_X86 qemu-x86_64)
if(NOT SIMDE_INCLUDE_DIR OR NOT KEEL_QEMU_X86 OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  keel_skip_test(x86 "it takes an x86 machine, SIMDe and qemu-user")
  return()
endif()

# The AVX-VNNI, AVX-512 and AMX kernels are compiled once more, on emulated instructions.
set(isa ${PROJECT_SOURCE_DIR}/src/kernels/cpu/isa)
add_library(keel_emulated_avx512 STATIC
  ${isa}/avx2_vnni.cpp ${isa}/avx512.cpp ${isa}/avx512_vnni.cpp ${isa}/avx512_bf16.cpp ${isa}/avx512_amx.cpp
  amx.cpp)
target_link_libraries(keel_emulated_avx512 PRIVATE keel_graph)
target_include_directories(keel_emulated_avx512 SYSTEM PRIVATE . ${SIMDE_INCLUDE_DIR})
target_include_directories(keel_emulated_avx512 BEFORE PRIVATE replaced)
set_source_files_properties(amx.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_compile_options(keel_emulated_avx512 PRIVATE -O1 -mavx2 -mfma -mf16c -Wno-psabi)
target_compile_definitions(keel_emulated_avx512 PRIVATE KEEL_UNROLL=
  avx2_vnni_kernels=emulated_avx2_vnni_kernels
  avx512_kernels=emulated_avx512_kernels
  avx512_vnni_kernels=emulated_avx512_vnni_kernels
  avx512_bf16_kernels=emulated_avx512_bf16_kernels
  avx512_amx_kernels=emulated_avx512_amx_kernels)
set_target_properties(keel_emulated_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/unit/backends/*.cpp)
add_executable(keel_x86_tests ${sources})
target_link_libraries(keel_x86_tests PRIVATE keel_emulated_avx512 keel_backends keel_conformance keel_test_support
  GTest::gtest_main)
target_compile_definitions(keel_x86_tests PRIVATE KEEL_HAS_EMULATED_AVX512)
set_target_properties(keel_x86_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
keel_add_test(x86_avx512 COMMAND keel_x86_tests LABELS x86)

# One binary must also start and compute on a processor with nothing beyond SSE3.
keel_add_test(x86_without_avx LABELS x86 ENVIRONMENT KEEL_EXPECTED_ISA=portable
  COMMAND ${KEEL_QEMU_X86} -cpu qemu64 $<TARGET_FILE:keel_backends_tests>
          --gtest_filter=CpuStorage.*:Devices.*:*/rope:*/layer_norm)
