# A Vulkan driver for tests only, which wraps lavapipe. It can pose as another device, and fail on demand.
add_library(keel_vulkan_shim SHARED shim.cpp poses.cpp)
target_include_directories(keel_vulkan_shim SYSTEM PUBLIC ${KEEL_VULKAN_INCLUDE_DIR})
target_compile_definitions(keel_vulkan_shim PRIVATE KEEL_LAVAPIPE="${KEEL_LAVAPIPE}")
target_link_libraries(keel_vulkan_shim PRIVATE ${CMAKE_DL_LIBS})

set(manifest ${CMAKE_CURRENT_BINARY_DIR}/shim.json)
file(GENERATE OUTPUT ${manifest} CONTENT [[
{"file_format_version": "1.0.0", "ICD": {"library_path": "$<TARGET_FILE:keel_vulkan_shim>", "api_version": "1.3.0"}}
]])
add_library(keel_vulkan_fixture INTERFACE)
target_link_libraries(keel_vulkan_fixture INTERFACE keel_vulkan_shim)
target_compile_definitions(keel_vulkan_fixture INTERFACE KEEL_SHIM_MANIFEST="${manifest}")
