# Finds the shader compiler and the headers. Nothing of Vulkan is linked: the loader is opened at run time.

option(KEEL_VULKAN "Build the Vulkan backend if glslc and the headers are found" ON)

set(KEEL_HAS_VULKAN OFF)
set(KEEL_VULKAN_ABSENCE "It was turned off.")
if(NOT KEEL_VULKAN OR CMAKE_CROSSCOMPILING)
  return()
endif()
find_program(KEEL_GLSLC glslc)
find_path(KEEL_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h)
find_path(KEEL_VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma)
set(missing "")
foreach(need "KEEL_GLSLC;glslc" "KEEL_VULKAN_INCLUDE_DIR;libvulkan-dev"
        "KEEL_VMA_INCLUDE_DIR;libvulkan-memory-allocator-dev")
  list(POP_FRONT need variable package)
  if(NOT ${variable})
    list(APPEND missing ${package})
  endif()
endforeach()
if(missing)
  list(JOIN missing " and " missing)
  set(KEEL_VULKAN_ABSENCE "Install ${missing}, and build it again.")
  message(STATUS "Building without Vulkan, for lack of ${missing}")
  return()
endif()
set(KEEL_HAS_VULKAN ON)

# Cooperative matrices came in 2023, which is later than the tools of Debian 12.
set(probe ${PROJECT_BINARY_DIR}/cooperative_probe.comp)
file(CONFIGURE OUTPUT ${probe} CONTENT "#version 460\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}\n")
execute_process(COMMAND ${KEEL_GLSLC} --target-env=vulkan1.2 -o ${probe}.spv ${probe}
  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
file(STRINGS ${KEEL_VULKAN_INCLUDE_DIR}/vulkan/vulkan_core.h declared REGEX "#define VK_KHR_cooperative_matrix ")
set(KEEL_HAS_COOPERATIVE_MATRICES ON)
if(failed OR NOT declared)
  set(KEEL_HAS_COOPERATIVE_MATRICES OFF)
  message(STATUS "glslc or Vulkan's headers are too old for cooperative matrices: building without those kernels")
endif()
