keel_add_layer(kernels USES graph)
target_sources(keel_kernels PRIVATE cpu/isa.cpp cpu/panel_layout.cpp cpu/segment_layout.cpp cpu/isa/portable.cpp)
set_target_properties(keel_kernels PROPERTIES UNITY_BUILD OFF)
# In every build type: unoptimised kernels are uselessly slow, and would leave inline functions behind
# that were compiled for one instruction set and could be linked into another.
target_compile_options(keel_kernels PRIVATE -O3)

function(keel_add_isa name)
  target_sources(keel_kernels PRIVATE cpu/isa/${name}.cpp)
  set_source_files_properties(cpu/isa/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12.3)
    list(APPEND avx512 -Wno-uninitialized -Wno-maybe-uninitialized) # GCC bug 105593: fires in immintrin.h.
  endif()
  keel_add_isa(avx2 ${avx2})
  keel_add_isa(avx512 ${avx512})
  keel_add_isa(avx512_vnni ${avx512} -mavx512vnni)
  keel_add_isa(avx512_bf16 ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  keel_add_isa(neon -march=armv8.2-a+dotprod)
endif()

if(KEEL_SANITIZE)
  target_compile_definitions(keel_kernels PRIVATE KEEL_UNROLL=)
  target_compile_options(keel_kernels PRIVATE -O2)
endif()
