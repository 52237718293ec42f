keel_add_layer(vulkan USES device)
target_compile_definitions(keel_vulkan PRIVATE KEEL_VULKAN_ABSENCE="${KEEL_VULKAN_ABSENCE}")
