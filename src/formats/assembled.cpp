#include "formats/assembled.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/errors.h"
#include "tensor/codecs.h"

namespace keel::formats {

Status misfit(const TensorInfo& tensor) {
  return error(StatusCode::kBadData,
               "tensor {} has the wrong type or shape, {} {}. Download the model again.",
               printable(tensor.name), tensor.type_name(), to_string(tensor.shape));
}

TensorInfo assembled(const TensorInfo& source, const TensorType& type, FillRows fill) {
  TensorInfo tensor{source.name,  static_cast<std::uint32_t>(type.dtype), type.shape, type.bytes(), {},
                    source.labels};
  // Copies of the tensor share the function, and with it all that it holds.
  tensor.stored.assemble = [row_bytes = type.row_bytes(),
                            shared = std::make_shared<const FillRows>(std::move(fill))](
                               std::int64_t first, std::int64_t count) -> Result<HostBuffer> {
    KEEL_ASSIGN(HostBuffer rows, HostBuffer::allocate(static_cast<std::size_t>(count) * row_bytes));
    KEEL_TRY((*shared)(first, count, rows.mutable_data()));
    return rows;
  };
  return tensor;
}

namespace {

/// Value i of the result is `value(source's values, i)`.
template <class Compute>
Result<TensorInfo> computed(const TensorInfo& source, const Shape& shape, const Compute& value) {
  KEEL_ASSIGN(const TensorType type, source.type());
  return assembled(source, {DType::kF32, shape},
                   [=](std::int64_t first, std::int64_t count, std::byte* out) -> Status {
                     KEEL_ASSIGN(const HostBuffer rows, read_rows(source, first, count));
                     std::vector<float> values(static_cast<std::size_t>(count * type.shape.row_size()));
                     dequantize(type.dtype, rows.data(), values);
                     for (std::int64_t i = 0; i < count * shape.row_size(); ++i)
                       reinterpret_cast<float*>(out)[i] = value(values, i);
                     return {};
                   });
}

std::int64_t total_size(std::span<const Run> runs) {
  std::int64_t total = 0;
  for (const Run run : runs) total += run.size;
  return total;
}

}  // namespace

Result<TensorInfo> stack(std::vector<TensorInfo> parts) {
  const TensorInfo& model = parts.front();
  for (const TensorInfo& part : parts) {
    if (part.type_id != model.type_id || part.shape != model.shape || part.shape.rank() != 2)
      return misfit(part);
  }
  const Shape shape = {std::ssize(parts), model.shape[0], model.shape[1]};
  KEEL_ASSIGN(TensorInfo stacked, concatenate(std::move(parts)));
  stacked.shape = shape;
  return stacked;
}

Result<std::vector<TensorInfo>> matrices_of(const TensorInfo& tensor, int part, int parts) {
  constexpr std::int64_t kMostMatrices = 1 << 16;
  KEEL_TRY(tensor.type().status());
  const Shape& shape = tensor.shape;
  if (shape.rank() != 3 || shape[0] > kMostMatrices || shape[1] % parts != 0) return misfit(tensor);
  const std::size_t bytes = tensor.bytes / static_cast<std::size_t>(shape[0] * parts);
  std::vector<TensorInfo> matrices(static_cast<std::size_t>(shape[0]), tensor);
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    matrices[i].shape = {shape[1] / parts, shape[2]};
    matrices[i].bytes = bytes;
    matrices[i].stored.bytes = tensor.stored.bytes.slice((i * parts + part) * bytes, bytes);
    if (!tensor.stored.assemble) continue;
    const auto start = static_cast<std::int64_t>(i * parts + part) * shape[1] / parts;
    matrices[i].stored.assemble = [=](std::int64_t first, std::int64_t count) {
      return read_rows(tensor, start + first, count);
    };
    matrices[i].stored.prefetch = [=](std::int64_t first, std::int64_t count) {
      prefetch_rows(tensor, start + first, count);
    };
  }
  return matrices;
}

Result<TensorInfo> every_other(const TensorInfo& tensor, int parity) {
  KEEL_ASSIGN(TensorType type, tensor.type());
  if (type.shape.rank() < 2 || type.shape.rank() > 3 || type.shape[1] % 2 != 0) return misfit(tensor);
  type.shape[1] /= 2;
  if (type.shape.rank() == 2)
    return computed(tensor, type.shape,
                    [=](const std::vector<float>& values, std::int64_t i) { return values[2 * i + parity]; });
  return assembled(tensor, type, [=](std::int64_t first, std::int64_t count, std::byte* out) -> Status {
    const std::size_t row_bytes = type.row_bytes();
    for (const std::int64_t end = first + count; first < end;) {
      const std::int64_t taken = std::min(end - first, type.shape[1]);
      KEEL_ASSIGN(const HostBuffer both, read_rows(tensor, 2 * first, 2 * taken));
      for (std::int64_t row = 0; row < taken; ++row)
        out = std::copy_n(both.data() + (2 * row + parity) * row_bytes, row_bytes, out);
      first += taken;
    }
    return {};
  });
}

Result<TensorInfo> each_value(const TensorInfo& tensor, const std::function<float(float)>& function) {
  return computed(tensor, tensor.shape,
                  [=](const std::vector<float>& values, std::int64_t i) { return function(values[i]); });
}

Result<TensorInfo> generated(const std::string& name, const Shape& shape,
                             std::function<Status(std::span<float> values)> fill) {
  const TensorType type{DType::kF32, shape};
  KEEL_TRY(type.validate().within(name));
  return assembled(
      {name}, type,
      [type, fill = std::move(fill)](std::int64_t first, std::int64_t count, std::byte* out) -> Status {
        KEEL_ASSIGN(HostBuffer all, HostBuffer::allocate(type.bytes()));
        KEEL_TRY(fill({reinterpret_cast<float*>(all.mutable_data()), all.size() / sizeof(float)}));
        std::copy_n(all.data() + first * type.row_bytes(), count * type.row_bytes(), out);
        return {};
      });
}

Result<std::vector<float>> read_floats(const TensorInfo& tensor) {
  KEEL_ASSIGN(const TensorType type, tensor.type());
  KEEL_ASSIGN(const HostBuffer bytes, read_rows(tensor, 0, type.shape.row_count()));
  std::vector<float> values(static_cast<std::size_t>(type.shape.element_count()));
  dequantize(type.dtype, bytes.data(), values);
  return values;
}

Result<TensorInfo> concatenate(std::vector<TensorInfo> parts) {
  KEEL_ASSIGN(TensorType type, parts.front().type());
  struct Parts {
    std::vector<TensorInfo> matrices;
    std::vector<std::int64_t> starts = {0};

    /// Calls `visit(matrix, first, count)` for each part of these rows.
    Status for_rows(std::int64_t first, std::int64_t count,
                    const std::function<Status(const TensorInfo&, std::int64_t, std::int64_t)>& visit) const {
      for (const std::int64_t end = first + count; first < end;) {
        const std::size_t part = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
        const std::int64_t taken = std::min(end, starts[part + 1]) - first;
        KEEL_TRY(visit(matrices[part], first - starts[part], taken));
        first += taken;
      }
      return {};
    }
  };
  const auto all = std::make_shared<Parts>(Parts{std::move(parts)});
  for (const TensorInfo& part : all->matrices) {
    if (part.type_id != all->matrices[0].type_id || part.shape != Shape{part.shape[0], type.shape.row_size()})
      return misfit(part);
    all->starts.push_back(all->starts.back() + part.shape[0]);
  }
  type.shape[0] = all->starts.back();
  TensorInfo whole =
      assembled(all->matrices[0], type, [all](std::int64_t first, std::int64_t count, std::byte* out) {
        return all->for_rows(first, count,
                             [&](const TensorInfo& part, std::int64_t from, std::int64_t taken) -> Status {
                               KEEL_ASSIGN(const HostBuffer rows, read_rows(part, from, taken));
                               out = std::copy_n(rows.data(), rows.size(), out);
                               rows.evict();
                               return {};
                             });
      });
  whole.stored.prefetch = [all](std::int64_t first, std::int64_t count) {
    std::ignore =
        all->for_rows(first, count, [](const TensorInfo& part, std::int64_t from, std::int64_t taken) {
          prefetch_rows(part, from, taken);
          return Status();
        });
  };
  for (const TensorInfo& part : std::span(all->matrices).subspan(1))
    whole.labels.insert(whole.labels.end(), part.labels.begin(), part.labels.end());
  return whole;
}

Result<TensorInfo> transposed(const TensorInfo& matrix) {
  KEEL_ASSIGN(const TensorType source, matrix.type());
  if (source.shape.rank() != 2) return misfit(matrix);
  const TensorType type{is_float(source.dtype) ? source.dtype : DType::kF16,
                        {source.shape[1], source.shape[0]}};
  return assembled(matrix, type, [=](std::int64_t first, std::int64_t count, std::byte* out) -> Status {
    KEEL_ASSIGN(const std::vector<float> values, read_floats(matrix));
    std::vector<float> row(static_cast<std::size_t>(source.shape[0]));
    for (std::int64_t column = first; column < first + count; ++column, out += type.row_bytes()) {
      for (std::size_t i = 0; i < row.size(); ++i) row[i] = values[i * source.shape[1] + column];
      quantize(type.dtype, row, out);
    }
    return {};
  });
}

Result<TensorInfo> pick_rows(const TensorInfo& tensor, std::vector<Run> runs) {
  KEEL_ASSIGN(TensorType type, tensor.type());
  if (type.shape.rank() != 2) return misfit(tensor);
  type.shape[0] = total_size(runs);
  const auto fill = [tensor, runs = std::move(runs)](std::int64_t first, std::int64_t count,
                                                     std::byte* out) -> Status {
    for (const Run run : runs) {
      const std::int64_t skipped = std::min(first, run.size);
      const std::int64_t taken = std::min(count, run.size - skipped);
      first -= skipped;
      count -= taken;
      if (taken == 0) continue;
      KEEL_ASSIGN(const HostBuffer rows, read_rows(tensor, run.first + skipped, taken));
      out = std::copy_n(rows.data(), rows.size(), out);
    }
    tensor.stored.bytes.evict();
    return {};
  };
  return assembled(tensor, type, fill);
}

Result<TensorInfo> pick_columns(const TensorInfo& tensor, std::vector<Run> runs) {
  KEEL_ASSIGN(const TensorType source, tensor.type());
  const std::int64_t block = info(source.dtype).block_size;
  if (std::ranges::any_of(runs, [&](Run run) { return run.first % block != 0 || run.size % block != 0; }))
    return misfit(tensor);
  TensorType type = source;
  type.shape[type.shape.rank() - 1] = total_size(runs);
  const auto fill = [tensor, source, runs = std::move(runs)](std::int64_t first, std::int64_t count,
                                                             std::byte* out) -> Status {
    KEEL_ASSIGN(const HostBuffer rows, read_rows(tensor, first, count));
    for (std::size_t row = 0; row < rows.size(); row += source.row_bytes()) {
      for (const Run run : runs) {
        out = std::copy_n(rows.data() + row + bytes_of(source.dtype, run.first),
                          bytes_of(source.dtype, run.size), out);
      }
    }
    rows.evict();
    return {};
  };
  return assembled(tensor, type, fill);
}

}  // namespace keel::formats
