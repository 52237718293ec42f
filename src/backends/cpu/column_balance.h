#pragma once

#include <atomic>
#include <cstddef>
#include <span>

#include "keel/device/device_types.h"

namespace keel::cpu {

/// Watches the bytes that are written to a weight of 16-bit or 8-bit floats, to learn whether fixed point
/// suits it.
///
/// The fixed-point kernels give 32 neighbouring columns one scale, and their activations another. If some
/// columns are far smaller than their neighbours, their activations are usually far larger, and both sides
/// lose bits. The squared error grows with the square of that ratio.
class ColumnBalance {
 public:
  static bool matters_for(DType dtype) {
    return dtype == DType::kF16 || dtype == DType::kBF16 || dtype == DType::kF8_E4M3 ||
           dtype == DType::kF8_B64;
  }

  /// Samples the whole rows among canonical bytes that start at `offset`. Any thread may call it.
  void observe(const TensorType& type, std::size_t offset, std::span<const std::byte> bytes);
  /// Samples a new weight. The verdict is the same whether it has contents or is read on demand.
  Status sample(const StorageRequest& request);
  /// False until enough rows have been seen, and for good once any were unbalanced.
  bool is_balanced() const { return has_seen_ && !is_unbalanced_; }

 private:
  std::atomic<bool> has_seen_ = false;
  std::atomic<bool> is_unbalanced_ = false;
};

}  // namespace keel::cpu
