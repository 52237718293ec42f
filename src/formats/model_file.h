#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "keel/base/host_buffer.h"
#include "keel/tensor/tensor_type.h"
#include "os/mapped_file.h"

namespace keel::formats {

/// Where a tensor's bytes lie, and how they differ from its canonical bytes.
struct StoredTensor {
  HostBuffer bytes;
  std::endian byte_order = std::endian::native;
  /// The stored type, where it is another float type than the tensor's F32.
  std::optional<DType> widened_from;
  /// The stored matrix has its two axes exchanged.
  bool transposed = false;
  /// If not 0: in each run of this many positions along axis 0, position 2n + b is stored at
  /// n + b * run / 2.
  std::int64_t interleaved_run = 0;
  /// If set, the tensor is made of others, and this gives its canonical rows in place of all the above.
  std::function<Result<HostBuffer>(std::int64_t first, std::int64_t count)> assemble;
  /// May be set beside `assemble`; see `prefetch_rows`.
  std::function<void(std::int64_t first, std::int64_t count)> prefetch;
};

struct TensorInfo {
  std::string name;
  /// GGUF's id. Keel need not know it, so that any file can be listed.
  std::uint32_t type_id = 0;
  Shape shape;  ///< In NumPy's order. Sizes may be 0.
  /// The size of the canonical bytes; 0 if the type is unknown.
  std::uint64_t bytes = 0;
  StoredTensor stored;
  /// Labels that an importer may give to saved tensors. A tensor that is made of those has all their labels,
  /// so the importer can find what belongs to it.
  std::vector<std::string> labels;

  /// "Q4_K", "IQ2_XXS", or "type 137".
  std::string type_name() const;
  /// A valid type, or a failure that names the tensor and the type that Keel cannot run.
  Result<TensorType> type() const;
};

/// Metadata and tensors in GGUF's names and conventions, whatever files they come from.
class ModelFile {
 public:
  struct Origin {
    std::string path;    ///< As the user gave it.
    std::string format;  ///< "GGUF v3", "safetensors".
    std::endian byte_order = std::endian::little;
    std::vector<MappedFile> files;
    /// Damage to the weights, which forbids running or converting the model, but not listing it.
    Status damage;
  };

  /// Fails if a tensor's name repeats.
  static Result<ModelFile> create(Origin origin, Metadata metadata, std::vector<TensorInfo> tensors);

  const std::string& path() const { return origin_.path; }
  const Origin& origin() const { return origin_; }
  const Metadata& metadata() const { return metadata_; }
  Metadata& metadata() { return metadata_; }
  std::span<const TensorInfo> tensors() const { return tensors_; }
  /// Null if absent.
  const TensorInfo* find(std::string_view name) const;

  /// The canonical bytes, aligned for the type's fields: a slice of the mapping where possible, else
  /// a copy, whose source is evicted. The buffer may outlive this object.
  Result<HostBuffer> read(const TensorInfo& tensor) const;

  /// Fails if a file has been truncated or rewritten since it was opened. Call it before trusting a
  /// result made from the bytes. One system call per file.
  Status verify() const;

 private:
  ModelFile() = default;

  Origin origin_;
  Metadata metadata_;
  std::vector<TensorInfo> tensors_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

/// As `ModelFile::read`, for `count` rows from row `first`.
Result<HostBuffer> read_rows(const TensorInfo& tensor, std::int64_t first, std::int64_t count);
/// Starts to read rows from the disk, without the readahead that a page fault would bring. They must exist.
void prefetch_rows(const TensorInfo& tensor, std::int64_t first, std::int64_t count);

/// Fails if two tensors of the file `name` share bytes, which would let a small file take any amount of
/// memory to load.
Status check_no_overlap(std::span<const TensorInfo> tensors, std::string_view name);

}  // namespace keel::formats
