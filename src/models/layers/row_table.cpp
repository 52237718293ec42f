#include "models/layers/row_table.h"

#include "base/errors.h"
#include "keel/tensor/dequantize.h"

namespace keel::models {

Value rows_from_file(ModelBuilder& b, const formats::TensorInfo* table, std::int64_t count,
                     RowChooser choose) {
  if (table == nullptr) return {};
  b.keep_in_file(*table);
  const std::int64_t size = table->shape.row_size();
  const auto fill = [=, tensor = *table, choose = std::move(choose)](const BatchView& batch,
                                                                     std::byte* out) -> Status {
    std::vector<std::int64_t> rows(static_cast<std::size_t>(batch.live[Dimension::kTokens] * count));
    for (std::int64_t token = 0; token < batch.live[Dimension::kTokens]; ++token)
      choose(batch, token, std::span(rows).subspan(token * count, count));
    // The disk gets all the requests before the first is waited for.
    for (const std::int64_t row : rows) formats::prefetch_rows(tensor, row, 1);
    auto* values = reinterpret_cast<float*>(out);
    for (const std::int64_t row : rows) {
      KEEL_ASSIGN(const HostBuffer bytes, formats::read_rows(tensor, row, 1));
      dequantize(static_cast<DType>(tensor.type_id), bytes.data(), {values, static_cast<std::size_t>(size)});
      values += size;
      bytes.evict();  // Or the process would come to hold the whole table.
    }
    return {};
  };
  return b.computed_input("rows of " + table->name, {DType::kF32, {count * size}}, fill);
}

}  // namespace keel::models
