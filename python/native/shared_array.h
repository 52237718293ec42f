#pragma once

#include <string>
#include <variant>
#include <vector>

#include "calls.h"
#include "keel/device/array.h"

namespace keel::python {

/// An array whose memory other libraries can see, if its device works in the host's.
struct SharedArray {
  Array array;
  HostBuffer memory;  ///< Its canonical bytes; empty on other devices.

  static Result<SharedArray> zeros(const Device& device, const TensorType& type);
  static Result<SharedArray> copy_of(const Array& source, const Device& device);
};

/// The process's own `cpu` device, which DLPack's arrays are on.
Result<Device> default_cpu();

using DeviceOrName = std::variant<Device, std::string>;

// These raise what goes wrong.
Device device_of(const DeviceOrName& given);
/// An Array as it is, or whatever DLPack or the buffer protocol can bring.
SharedArray array_of(nb::handle source);
DType dtype_of(const std::string& name);
Shape shape_of(const std::vector<std::int64_t>& sizes);

/// NumPy's name, or else Keel's.
std::string name_of(DType dtype);
nb::tuple tuple_of(const Shape& shape);

}  // namespace keel::python
