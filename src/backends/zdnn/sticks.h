#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "backends/zdnn/api.h"

namespace keel::zdnn {

/// A matrix of DLFLOAT16 in the accelerator's layout, whose host form is dense F32. The library points at its
/// parts, so it cannot move. A result of false means that a value was out of range.
class Sticks {
 public:
  explicit Sticks(const Api& api) : api_(api) {}
  Sticks(const Sticks&) = delete;
  Sticks& operator=(const Sticks&) = delete;
  ~Sticks();

  /// One of these two, once, for memory of the library's.
  Status allocate(std::int64_t rows, std::int64_t columns);
  Status allocate_vector(std::int64_t columns);
  /// Or this, as often as needed, for page-aligned memory of the caller's.
  Status place(std::int64_t rows, std::int64_t columns, std::span<std::byte> memory);

  Result<bool> load(const float* values);
  Result<bool> store(float* values) const;
  Result<bool> become_product(const Sticks& x, const Sticks& weight, const Sticks& bias);

 private:
  void describe_matrix(std::int64_t rows, std::int64_t columns);
  Status initialise();
  Status take_memory();

  const Api& api_;
  TensorDesc host_form_{};
  TensorDesc own_form_{};
  ZTensor tensor_{};
  bool owns_memory_ = false;
};

/// A matmul must add a bias. A device's programs share one of zeros for each width.
class ZeroBiases {
 public:
  explicit ZeroBiases(const Api& api) : api_(api) {}
  /// On any thread.
  Result<std::shared_ptr<const Sticks>> of_width(std::int64_t width);

 private:
  const Api& api_;
  std::mutex mutex_;
  std::map<std::int64_t, std::weak_ptr<const Sticks>> known_;
};

}  // namespace keel::zdnn
