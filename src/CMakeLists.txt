find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)

set(compiled_kernels "")
if(KEEL_HAS_CUDA)
  list(APPEND compiled_kernels kernels/cuda)
endif()
if(KEEL_HAS_VULKAN)
  list(APPEND compiled_kernels kernels/vulkan)
endif()
foreach(layer base os tensor graph device comm plan exec kernels kernels/gpu ${compiled_kernels} backends/cuda
        backends/vulkan backends/opencl backends/reference backends/cpu backends/hostile backends/zdnn backends
        conformance rpc/ggml formats hub tokenizer jinja grammar sampling models convert placement cache runtime chat
        scheduler capi)
  add_subdirectory(${layer})
endforeach()

# keel_take_layers(TARGET)
#
# Puts the whole of every layer into a library or a program.
function(keel_take_layers target)
  get_property(layers GLOBAL PROPERTY KEEL_LAYERS)
  get_property(libraries GLOBAL PROPERTY KEEL_LIBRARIES)
  list(REMOVE_DUPLICATES libraries)
  foreach(layer ${layers})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${layer}>)
  endforeach()
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PRIVATE ${libraries})
endfunction()

add_library(keel SHARED)
add_library(keel::keel ALIAS keel)
keel_take_layers(keel)
target_compile_features(keel PUBLIC cxx_std_20)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(keel PRIVATE LINKER:-Bsymbolic-functions LINKER:--gc-sections "LINKER:--version-script=${exports}")
set_target_properties(keel PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT SKBUILD) # A wheel cannot hold links.
  set_target_properties(keel PROPERTIES VERSION ${PROJECT_VERSION})
endif()

# libkeel exports only the public API, so a module has its own copy of the few helpers that it needs.
add_library(keel_module_support STATIC
  base/errors.cpp base/strings.cpp base/utf8.cpp os/address.cpp os/digest.cpp os/disk_store.cpp os/files.cpp
  os/shared_library.cpp os/threads.cpp tensor/swap_byte_order.cpp graph/op_table.cpp graph/view_rules.cpp)
target_include_directories(keel_module_support PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(keel_module_support PUBLIC fmt::fmt)
# Apart from the rest, so that a module's calls reach the program's record of temporary files.
target_sources(keel_module_support PRIVATE os/process.cpp)
set_source_files_properties(os/process.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

include(${PROJECT_SOURCE_DIR}/cmake/rpc.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/mpi.cmake)
