#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "keel/tensor/tensor_type.h"

namespace keel::conformance {

using Bytes = std::vector<std::byte>;

/// A generator that gives the same sequence on every host.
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

/// Makes canonical bytes of any type, whose values have a root mean square of about `magnitude`. In a block
/// type, the floating-point scales are chosen to give that magnitude, and all other bits are random.
Bytes random_tensor(const TensorType& type, float magnitude, Random& random);

/// Sets every byte of a block to `pattern`, except those of its floating-point scales.
void fill_codes(DType dtype, std::byte pattern, std::byte* block);

}  // namespace keel::conformance
