#include "placement/on_demand.h"

#include "tensor/traits.h"

namespace keel::engine {
namespace {

/// Whether the file has the weight's canonical bytes, so that reading them again costs nothing.
bool lies_in_file(const formats::TensorInfo& tensor, const TensorType& type) {
  const formats::StoredTensor& stored = tensor.stored;
  return dtype_from_id(tensor.type_id) == type.dtype && !stored.assemble && !stored.widened_from &&
         !stored.transposed && stored.interleaved_run == 0 && stored.byte_order == std::endian::native &&
         reinterpret_cast<std::uintptr_t>(stored.bytes.data()) % traits_of(type.dtype).alignment() == 0;
}

}  // namespace

std::optional<std::int64_t> ExpertStreaming::kept_matrices(const Node& weight) const {
  if (weight.type.shape.rank() != 3 || !weight.name.ends_with("_exps.weight")) return std::nullopt;
  return static_cast<std::int64_t>(kept_share * static_cast<double>(weight.type.shape[0]));
}

std::optional<OnDemand> read_on_demand(const models::Model& model, const plan::Resident& weight,
                                       bool quick_start) {
  const TensorType& type = weight.node.type;
  const formats::TensorInfo* tensor = model.file().find(weight.node.name);
  if (tensor == nullptr || type.shape.rank() < 2 || type.shape.rank() > 3) return std::nullopt;
  if (!weight.kept_matrices && (!quick_start || !lies_in_file(*tensor, type))) return std::nullopt;
  const std::size_t row_bytes = type.row_bytes();
  return OnDemand{
      weight.kept_matrices.value_or(type.shape.rank() == 3 ? type.shape[0] : 1),
      [=](std::int64_t first, std::int64_t rows) { formats::prefetch_rows(*tensor, first, rows); },
      [=](std::int64_t first, std::int64_t rows) {
        tensor->stored.bytes.slice(first * row_bytes, rows * row_bytes).evict();
      }};
}

}  // namespace keel::engine
