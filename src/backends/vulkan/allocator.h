#pragma once

#include "backends/vulkan/api.h"

// The Vulkan Memory Allocator, which shares a few large allocations among many buffers.
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 1
#define VMA_STATS_STRING_ENABLED 0
#define VMA_VULKAN_VERSION 1002000
#include <vk_mem_alloc.h>
