#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/cuda/parameters.h"

// What the kernels report while a test counts; see `start_counting` in control.h.

namespace keel::standin {

[[gnu::visibility("hidden")]] extern bool is_counting;

void count_launch(std::string_view kernel, const cuda::Parameters& parameters, unsigned blocks);
void count_load(const void* address);
void count_weights(unsigned weights, unsigned tiles);
void finish_block();

}  // namespace keel::standin
