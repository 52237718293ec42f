# A stand-in for NVIDIA's driver, cuBLAS and NCCL, for tests only: it is never installed. It is built against their
# real headers, and runs the real kernels' sources on the host.

# The sanitizers cannot follow its switches between stacks. Misaligned accesses trap, as they do on a card.
get_directory_property(options COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "sanitize|maybe-uninitialized|-O0")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}" LINK_OPTIONS "")
set(CMAKE_CXX_FLAGS_SANITIZE ${CMAKE_CXX_FLAGS_RELEASE})
include_directories(${PROJECT_SOURCE_DIR}/src)

add_library(keel_standin_cuda SHARED blocks.cpp counters.cpp driver.cpp machine.cpp memory.cpp modules.cpp
  streams.cpp)
foreach(module ${KEEL_CUDA_MODULES} BF16_on_turing)
  string(REPLACE _on_turing "" type ${module})
  keel_cuda_module(${type} source macros)
  if(NOT type STREQUAL module)
    list(TRANSFORM macros REPLACE "WEIGHT_TYPE=.*" "WEIGHT_TYPE=${module}")
    list(APPEND macros HAS_BF16_TILES=0)
  endif()
  cmake_path(GET source STEM stem)
  add_library(keel_standin_${module} OBJECT ${stem}_kernels.cpp)
  target_compile_definitions(keel_standin_${module} PRIVATE ${macros})
  target_compile_options(keel_standin_${module} PRIVATE -O1 -fno-strict-aliasing -fsanitize=alignment
    -fsanitize-undefined-trap-on-error -Wno-unknown-pragmas -Wno-unused-parameter -Wno-unused-function)
  target_sources(keel_standin_cuda PRIVATE $<TARGET_OBJECTS:keel_standin_${module}>)
endforeach()
file(RELATIVE_PATH modules ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_BINARY_DIR}/src/kernels/cuda)
target_compile_definitions(keel_standin_cuda PRIVATE KEEL_MODULES_FROM_HERE="${modules}")
target_include_directories(keel_standin_cuda SYSTEM PUBLIC ${KEEL_CUDA_INCLUDE_DIR})
target_link_options(keel_standin_cuda PRIVATE LINKER:-Bsymbolic)
add_dependencies(keel_standin_cuda keel_cuda_kernels)
set_target_properties(keel_standin_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

foreach(library cublas nccl)
  add_library(keel_standin_${library} SHARED ${library}.cpp)
  target_link_libraries(keel_standin_${library} PUBLIC keel_standin_cuda)
  set_target_properties(keel_standin_${library} PROPERTIES OUTPUT_NAME ${library})
endforeach()
target_include_directories(keel_standin_nccl SYSTEM PUBLIC ${KEEL_NCCL_INCLUDE_DIR})
set_target_properties(keel_standin_cublas PROPERTIES SOVERSION ${KEEL_CUDA_MAJOR})
set_target_properties(keel_standin_nccl PROPERTIES SOVERSION 2)

# A program that links this has the three loaded already when Keel asks for them.
add_library(keel_standin INTERFACE)
target_link_libraries(keel_standin INTERFACE
  -Wl,--push-state,--no-as-needed keel_standin_cublas keel_standin_nccl -Wl,--pop-state)
