#pragma once

#include <cstddef>
#include <span>

#include "keel/device/device.h"

namespace keel {

/// A tensor with synchronous transfers. On every device, each call has finished when it returns, and takes
/// effect after all queued commands that touch the same bytes. Copies of an Array share its storage.
class Array {
 public:
  /// `tensor` must live on `device`, or every call fails.
  Array(Device device, Tensor tensor) noexcept : device_(std::move(device)), tensor_(std::move(tensor)) {}

  static Result<Array> zeros(const Device& device, const TensorType& type) noexcept;
  static Result<Array> from_host(const Device& device, const TensorType& type,
                                 std::span<const std::byte> bytes) noexcept;

  const Device& device() const noexcept { return device_; }
  const Tensor& tensor() const noexcept { return tensor_; }
  const TensorType& type() const noexcept { return tensor_.type(); }

  /// Copies the contents into a new array, which may be on any device.
  Result<Array> copy_to(const Device& device) const noexcept;
  /// Overwrites this array with the contents of `source`, which has the same type and may be on any device.
  Status copy_from(const Array& source) const noexcept;

  /// These two calls transfer the array's canonical bytes, so the span must have exactly that size.
  Status copy_from(std::span<const std::byte> bytes) const noexcept;
  Status to_host(std::span<std::byte> bytes) const noexcept;

 private:
  Device device_;
  Tensor tensor_;
};

}  // namespace keel
