# The Vulkan backend on a recent lavapipe, under Khronos's validation layers.
if(NOT KEEL_VULKAN_TOOLS OR NOT TARGET keel_vulkan_fixture)
  keel_skip_test(vulkan_validation "it takes the Vulkan backend, and micromamba to install the layers")
  return()
endif()

# The layers' own manifest gives no path, and the loader would find the system's library.
file(READ ${KEEL_VULKAN_TOOLS}/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json manifest)
string(JSON manifest SET "${manifest}" layer library_path "\"${KEEL_VULKAN_TOOLS}/lib/libVkLayer_khronos_validation.so\"")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/layers/validation.json "${manifest}")

set(common keel_test_support keel_process keel_engine_helpers keel_vulkan_fixture GTest::gtest_main)
add_executable(keel_vulkan_validation_tests check_test.cpp real_model_test.cpp)
target_link_libraries(keel_vulkan_validation_tests PRIVATE keel_runtime ${common})
target_compile_definitions(keel_vulkan_validation_tests PRIVATE KEEL_LAYERS="${CMAKE_CURRENT_BINARY_DIR}/layers"
  KEEL_LAYERS_RUNTIME="${KEEL_VULKAN_TOOLS}/lib/libstdc++.so.6")
# The two halves run side by side.
keel_add_test(vulkan_validation COMMAND keel_vulkan_validation_tests --gtest_filter=-*Minimum*)
keel_add_test(vulkan_minimum COMMAND keel_vulkan_validation_tests --gtest_filter=*Minimum* LABELS vulkan_validation)

add_executable(keel_vulkan_sweep_tests sweep_test.cpp)
target_link_libraries(keel_vulkan_sweep_tests PRIVATE keel_sweep ${common})
keel_add_test(vulkan_out_of_memory COMMAND keel_vulkan_sweep_tests LABELS vulkan_validation)
