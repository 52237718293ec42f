#pragma once

#include <cstddef>
#include <span>

// Encoders of one block of 256 finite values. They search for scales, and the same values always give the
// same bytes.

namespace keel {

void encode_q4_k(std::span<const float, 256> values, std::byte* block);
void encode_q5_k(std::span<const float, 256> values, std::byte* block);
void encode_q6_k(std::span<const float, 256> values, std::byte* block);

}  // namespace keel
