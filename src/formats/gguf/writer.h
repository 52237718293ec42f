#pragma once

#include <bit>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "formats/metadata.h"
#include "keel/tensor/tensor_type.h"
#include "os/files.h"

namespace keel::formats {

/// Streams a GGUF v3 file, which appears complete or not at all. It holds the header and at most
/// 1 MiB of tensor data in memory.
class GgufWriter {
 public:
  struct Tensor {
    std::string name;
    TensorType type;
  };

  /// Claims the disk space and writes the header. Honours `general.alignment`.
  static Result<GgufWriter> create(const std::string& path, const Metadata& metadata,
                                   std::vector<Tensor> tensors, std::endian byte_order);

  /// Appends canonical bytes to the first tensor that is not complete: whole blocks, and no more than
  /// that tensor lacks.
  Status write(std::span<const std::byte> blocks);
  /// Fails unless every tensor is complete.
  Status commit();

 private:
  GgufWriter(OutputFile file, std::vector<Tensor> tensors, std::endian byte_order, std::size_t alignment);
  Status pad(std::size_t size);

  OutputFile file_;
  std::vector<Tensor> tensors_;
  std::endian byte_order_;
  std::size_t alignment_;
  std::size_t current_ = 0;
  std::size_t written_ = 0;  ///< Of the current tensor.
};

}  // namespace keel::formats
