#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/byte_order.h"
#include "keel/tensor/tensor_type.h"

namespace keel::test {

struct SavedTensor {
  std::string name;
  std::string dtype;
  Shape shape;
  std::string bytes;
};

inline SavedTensor saved_floats(std::string name, const Shape& shape, const std::vector<float>& values) {
  std::string bytes(4 * values.size(), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) store(&bytes[4 * i], values[i], std::endian::little);
  return {std::move(name), "F32", shape, bytes};
}

/// The contents of a .safetensors file.
inline std::string safetensors_of(const std::vector<SavedTensor>& tensors) {
  std::string header;
  std::string data;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    header += fmt::format(R"({}"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          header.empty() ? "{" : ",", name, dtype, fmt::join(shape.begin(), shape.end(), ","),
                          data.size(), data.size() + bytes.size());
    data += bytes;
  }
  header += "}";
  std::string length(8, '\0');
  store<std::uint64_t>(length.data(), header.size(), std::endian::little);
  return length + header + data;
}

}  // namespace keel::test
