#pragma once

#include <atomic>

#include "conformance/rig.h"

// What the cases about weights share.

namespace keel::conformance {

inline constexpr std::array<Use, 1> kAsMatrix = {{{Op::kMatMul, 1}}};

/// Stands for a mapped file, and counts the bytes that a device evicts.
struct MappedSource final : HostBuffer::Owner {
  explicit MappedSource(Bytes initial) : bytes(std::move(initial)) {}
  void evict(std::span<const std::byte> part) const noexcept override { evicted += part.size(); }

  Bytes bytes;
  mutable std::atomic<std::size_t> evicted = 0;
};

/// Allocates a matmul's weight from the source's read-only bytes.
Result<Tensor> load_mapped(const Device& device, const TensorType& type,
                           const std::shared_ptr<MappedSource>& source);

/// F32 values near +1 and -1 that no rounding of a matmul's x changes.
Bytes unroundable_values(const TensorType& type, Random& random);

/// A matmul of such values, whose first parameter is a random weight of this type.
Result<Scenario> exact_product(const TensorType& weight, std::int64_t tokens = 3);

/// Runs, and fails unless the results are those of `scenario` on `reference`.
Status expect_results(Rig& rig, const LoadedScenario& loaded, const Scenario& scenario,
                      std::string_view what);

}  // namespace keel::conformance
