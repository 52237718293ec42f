#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "keel/tensor/tensor_type.h"

namespace keel::conformance {

using Bytes = std::vector<std::byte>;

/// The same sequence on every host.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  explicit Random(std::string_view seed);

  std::uint64_t next();
  /// From `low` to `high`, inclusive.
  std::int64_t between(std::int64_t low, std::int64_t high);
  /// Uniform, with mean 0 and variance 1.
  float unit();

 private:
  std::uint64_t state_ = 0;
};

/// Canonical bytes of any type whose values have about this root mean square. In a block type every
/// bit is random but the scales' exponents.
Bytes random_tensor(const TensorType& type, float magnitude, Random& random);

/// Sets every byte of a block but those of its floating-point scales.
void fill_codes(DType dtype, std::byte pattern, std::byte* block);

}  // namespace keel::conformance
