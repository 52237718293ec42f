#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "keel/base/host_buffer.h"
#include "models/forward_pass.h"

namespace keel::engine {

/// All that a model needs to know about one micro-batch: the values of every input that a graph may declare.
/// It is plain data, in host buffers that are allocated once.
class BatchPlan {
 public:
  static Result<BatchPlan> create(const models::DimensionSizes& capacity);
  /// What `create` allocates.
  static std::size_t bytes(const models::DimensionSizes& sizes);

  models::DimensionSizes live;

  std::int32_t* operator[](models::Input input) {
    return reinterpret_cast<std::int32_t*>(buffers_[static_cast<std::size_t>(input)].mutable_data());
  }
  const HostBuffer& buffer(models::Input input) const { return buffers_[static_cast<std::size_t>(input)]; }

  models::BatchView view() const;

  /// Copy the live values to and from one run of `bytes(live)`.
  void pack(std::byte* out) const;
  void unpack(const std::byte* in);

 private:
  std::array<HostBuffer, std::size(models::kInputs)> buffers_;
};

}  // namespace keel::engine
