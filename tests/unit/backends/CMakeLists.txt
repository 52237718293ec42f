keel_add_tests(backends LIBRARIES keel_backends keel_conformance LABELS concurrent)

# The AVX-512 kernels once more, on emulated instructions, so that every machine tests them.
find_path(SIMDE_INCLUDE_DIR simde/x86/avx512/dpbf16.h)
if(SIMDE_INCLUDE_DIR AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT KEEL_SANITIZE)
  set(isa ${PROJECT_SOURCE_DIR}/src/kernels/cpu/isa)
  set(emulation ${PROJECT_SOURCE_DIR}/tests/emulated/avx512)
  add_library(keel_emulated_avx512 STATIC ${isa}/avx512.cpp ${isa}/avx512_vnni.cpp ${isa}/avx512_bf16.cpp
    ${isa}/avx512_amx.cpp ${emulation}/amx.cpp)
  target_link_libraries(keel_emulated_avx512 PRIVATE keel_graph)
  target_include_directories(keel_emulated_avx512 SYSTEM PRIVATE ${emulation} ${SIMDE_INCLUDE_DIR})
  target_include_directories(keel_emulated_avx512 BEFORE PRIVATE ${emulation}/replaced)
  set_source_files_properties(${emulation}/amx.cpp PROPERTIES COMPILE_OPTIONS -O3)
  target_compile_options(keel_emulated_avx512 PRIVATE -O1 -mavx2 -mfma -mf16c -Wno-psabi)
  target_compile_definitions(keel_emulated_avx512 PRIVATE KEEL_UNROLL=
    avx512_kernels=emulated_avx512_kernels
    avx512_vnni_kernels=emulated_avx512_vnni_kernels
    avx512_bf16_kernels=emulated_avx512_bf16_kernels
    avx512_amx_kernels=emulated_avx512_amx_kernels)
  set_target_properties(keel_emulated_avx512 PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
  target_link_libraries(keel_backends_tests PRIVATE keel_emulated_avx512)
  target_compile_definitions(keel_backends_tests PRIVATE KEEL_HAS_EMULATED_AVX512)
endif()

# One binary must also start and compute on a processor with nothing beyond SSE3.
find_program(KEEL_QEMU_X86 qemu-x86_64)
if(KEEL_QEMU_X86 AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT KEEL_SANITIZE)
  add_test(NAME backends_without_avx
           COMMAND ${KEEL_QEMU_X86} -cpu qemu64 $<TARGET_FILE:keel_backends_tests>
                   --gtest_filter=CpuStorage.*:Devices.*:*/rope:*/layer_norm)
  set_tests_properties(backends_without_avx PROPERTIES LABELS backends ENVIRONMENT KEEL_EXPECTED_ISA=portable)
endif()
