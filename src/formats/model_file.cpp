#include "formats/model_file.h"

#include <algorithm>

#include "base/errors.h"
#include "formats/gguf/ggml_types.h"
#include "formats/wrong_file.h"

namespace keel::formats {

std::string TensorInfo::type_name() const {
  const std::optional<DTypeInfo> known = ggml_type(type_id);
  return known ? std::string(known->name) : fmt::format("type {}", type_id);
}

Result<TensorType> TensorInfo::type() const {
  const std::optional<DType> dtype = dtype_from_id(type_id);
  if (!dtype) {
    const std::string what =
        ggml_type(type_id)
            ? fmt::format("the unsupported type {}", type_name())
            : fmt::format("the unknown type {} (retired, new, or from a fork of llama.cpp)", type_id);
    return error(StatusCode::kUnsupported,
                 "tensor {} has {}. Use another quantization of this model, such as Q4_K_M or Q8_0.",
                 printable(name), what);
  }
  const TensorType result{*dtype, shape};
  if (const Status valid = result.validate(); !valid.ok()) {
    return error(StatusCode::kBadData, "tensor {}: {}. Download or convert the model again.", printable(name),
                 valid.message());
  }
  return result;
}

Result<ModelFile> ModelFile::create(Origin origin, Metadata metadata, std::vector<TensorInfo> tensors) {
  ModelFile file;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!file.positions_.emplace(tensors[i].name, i).second) {
      return damaged_file(origin.path, fmt::format("tensor {} appears twice", printable(tensors[i].name)));
    }
  }
  file.origin_ = std::move(origin);
  file.metadata_ = std::move(metadata);
  file.tensors_ = std::move(tensors);
  return file;
}

const TensorInfo* ModelFile::find(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &tensors_[found->second];
}

Result<HostBuffer> ModelFile::read(const TensorInfo& tensor) const {
  Result<HostBuffer> bytes = read_rows(tensor, 0, tensor.shape.row_count());
  KEEL_TRY(bytes.status().within(path()));
  return bytes;
}

Status ModelFile::verify() const {
  for (const MappedFile& file : origin_.files) KEEL_TRY(file.verify());
  return {};
}

Status check_no_overlap(std::span<const TensorInfo> tensors, std::string_view name) {
  std::vector<const TensorInfo*> by_address;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.stored.bytes.size() > 0) by_address.push_back(&tensor);
  }
  std::sort(by_address.begin(), by_address.end(), [](const TensorInfo* a, const TensorInfo* b) {
    return a->stored.bytes.data() < b->stored.bytes.data();
  });
  const auto clash =
      std::adjacent_find(by_address.begin(), by_address.end(), [](const TensorInfo* a, const TensorInfo* b) {
        return a->stored.bytes.data() + a->stored.bytes.size() > b->stored.bytes.data();
      });
  if (clash == by_address.end()) return {};
  return damaged_file(
      name, fmt::format("tensor {} ({}, shape {}) overlaps tensor {}", printable(clash[0]->name),
                        clash[0]->type_name(), to_string(clash[0]->shape), printable(clash[1]->name)));
}

}  // namespace keel::formats
