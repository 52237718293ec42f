#include "rpc/ggml/host_ops.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "keel/tensor/dequantize.h"
#include "rpc/ggml/translator.h"
#include "tensor/codecs.h"

namespace keel::worker::ggml {
namespace {

template <class T>
Result<std::vector<T>> room_for(Memory& memory, std::uint64_t count) {
  KEEL_TRY(memory.check_host_room(count * sizeof(T)));
  return std::vector<T>(count);
}

/// The tensor's bytes in order, as elements of T.
template <class T>
Result<std::vector<T>> read_as(Memory& memory, const Layout& layout) {
  KEEL_ASSIGN(std::vector<T> values, room_for<T>(memory, layout.dense_bytes() / sizeof(T)));
  KEEL_TRY(memory.read(layout, reinterpret_cast<std::byte*>(values.data())));
  return values;
}

Result<std::vector<std::int32_t>> read_integers(Memory& memory, const std::optional<Source>& source) {
  if (!source) return std::vector<std::int32_t>();
  KEEL_TRY(require_that(source->layout.dtype() == DType::kI32, "the indices must be I32"));
  return read_as<std::int32_t>(memory, source->layout);
}

Result<std::vector<float>> read_floats(Memory& memory, const Layout& layout) {
  KEEL_TRY(accept_only(layout.type != Layout::kI64, "this op for I64"));
  KEEL_ASSIGN(const std::vector<std::byte> bytes, read_as<std::byte>(memory, layout));
  KEEL_ASSIGN(std::vector<float> values, room_for<float>(memory, layout.count()));
  dequantize(layout.dtype(), bytes.data(), values);
  return values;
}

template <class T>
Status write_as(Memory& memory, const Layout& layout, const std::vector<T>& values) {
  return memory.write(layout, reinterpret_cast<const std::byte*>(values.data()));
}

/// Towards zero, and to the nearest end of the range beyond it.
std::int32_t truncated(float value) {
  return std::isnan(value) ? 0 : static_cast<std::int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
}

Status write_floats(Memory& memory, const Layout& layout, std::span<const float> values) {
  KEEL_TRY(require_that(std::ssize(values) == layout.count(), "the result has the wrong size"));
  if (layout.dtype() == DType::kI32) {
    KEEL_ASSIGN(std::vector<std::int32_t> integers, room_for<std::int32_t>(memory, values.size()));
    std::ranges::transform(values, integers.begin(), truncated);
    return write_as(memory, layout, integers);
  }
  KEEL_TRY(accept_only(is_float(layout.dtype()), "results of this type"));
  KEEL_ASSIGN(std::vector<std::byte> bytes, room_for<std::byte>(memory, layout.dense_bytes()));
  quantize(layout.dtype(), values, bytes.data());
  return write_as(memory, layout, bytes);
}

/// CPY, SQRT, LOG and CUMSUM.
Status transform(const Step& step, Memory& memory) {
  const std::int64_t size = step.sources[0]->layout.sizes[0];
  KEEL_ASSIGN(std::vector<float> values, read_floats(memory, step.sources[0]->layout));
  if (step.op == "SQRT") std::ranges::transform(values, values.begin(), [](float x) { return std::sqrt(x); });
  if (step.op == "LOG") std::ranges::transform(values, values.begin(), [](float x) { return std::log(x); });
  for (auto row = values.begin(); step.op == "CUMSUM" && row != values.end(); row += size)
    std::partial_sum(row, row + size, row);
  return write_floats(memory, step.result, values);
}

/// Of equal values the last wins, as on ggml's CPU.
Status arg_max(const Step& step, Memory& memory) {
  const Layout& source = step.sources[0]->layout;
  KEEL_TRY(require_shapes(step.result.dtype() == DType::kI32 && step.result.count() == source.rows()));
  KEEL_ASSIGN(const std::vector<float> values, read_floats(memory, source));
  KEEL_ASSIGN(std::vector<std::int32_t> positions, room_for<std::int32_t>(memory, source.rows()));
  for (std::int64_t i = 0; i < source.rows(); ++i) {
    const std::span row = std::span(values).subspan(i * source.sizes[0], source.sizes[0]);
    positions[i] = static_cast<std::int32_t>(row.rend() - std::max_element(row.rbegin(), row.rend()) - 1);
  }
  return write_as(memory, step.result, positions);
}

Status get_integer_rows(const Step& step, Memory& memory) {
  const auto [size, rows, h, b] = step.sources[0]->layout.sizes;
  const std::int64_t count = step.sources[1]->layout.sizes[0];
  KEEL_TRY(require_shapes(step.sources[1]->layout.sizes == Sizes{count, h, b, 1} &&
                          step.result.sizes == Sizes{size, count, h, b} &&
                          step.result.dtype() == DType::kI32));
  KEEL_ASSIGN(const std::vector<std::int32_t> table, read_integers(memory, step.sources[0]));
  KEEL_ASSIGN(const std::vector<std::int32_t> indices, read_integers(memory, step.sources[1]));
  KEEL_ASSIGN(std::vector<std::int32_t> values, room_for<std::int32_t>(memory, step.result.count()));
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    if (indices[i] < 0 || indices[i] >= rows)
      return error(StatusCode::kOutOfRange, "the index {} is outside the {} rows", indices[i], rows);
    std::copy_n(&table[(i / count * rows + indices[i]) * size], size, &values[i * size]);
  }
  return write_as(memory, step.result, values);
}

/// Into a tensor that the graph has computed, as when DeepSeek keeps the best groups of experts.
Status set_rows(const Step& step, Memory& memory) {
  KEEL_TRY(check_set_rows(step));
  const Layout& source = step.sources[0]->layout;
  KEEL_ASSIGN(const auto rows, destination_rows(memory, step.sources[1]->layout, source, step.result));
  KEEL_ASSIGN(const std::vector<float> values, read_floats(memory, source));
  for (std::size_t i = 0; i < rows.size(); ++i) {
    KEEL_TRY(write_floats(memory, step.result.row(rows[i]),
                          std::span(values).subspan(i * source.sizes[0], source.sizes[0])));
  }
  return {};
}

Status check_top_k_mask(const Step& step) {
  const auto& [mask, picks, scores, blocks, extra, unused, unused_too] = step.sources;
  const Sizes& sizes = step.result.sizes;
  const auto has_rows = [&](const std::optional<Source>& source) {
    return !source || std::equal(sizes.begin() + 1, sizes.end(), source->layout.sizes.begin() + 1);
  };
  bool fits = mask->layout.type == step.result.type && is_float(step.result.dtype()) &&
              mask->layout.sizes[0] == sizes[0] && has_rows(picks) && has_rows(scores) && has_rows(extra) &&
              (!blocks || !scores || blocks->layout.rows() == scores->layout.sizes[0]);
  for (int axis = 1; axis < 4; ++axis) fits = fits && sizes[axis] % mask->layout.sizes[axis] == 0;
  return require_shapes(fits);
}

/// Each row keeps the mask's value for its extra cells, and for the cells of those picks whose score is above
/// minus infinity. A pick or a cell that is out of range is skipped.
Status top_k_mask(const Step& step, Memory& memory) {
  KEEL_TRY(check_top_k_mask(step));
  const Layout& mask = step.sources[0]->layout;
  const Layout& result = step.result;
  const std::size_t bytes = result.block_bytes();
  KEEL_ASSIGN(const std::vector<std::byte> given, read_as<std::byte>(memory, mask));
  KEEL_ASSIGN(const std::vector<std::int32_t> picks, read_integers(memory, step.sources[1]));
  KEEL_ASSIGN(const std::vector<float> scores,
              step.sources[2] ? read_floats(memory, step.sources[2]->layout) : std::vector<float>());
  KEEL_ASSIGN(const std::vector<std::int32_t> blocks, read_integers(memory, step.sources[3]));
  KEEL_ASSIGN(const std::vector<std::int32_t> extra, read_integers(memory, step.sources[4]));
  const std::int64_t block = blocks.empty() ? 1 : step.sources[3]->layout.sizes[0];
  std::int64_t choices = scores.empty() ? result.sizes[0] : std::ssize(scores) / result.rows();
  if (!blocks.empty()) choices = std::ssize(blocks) / block;

  std::vector<std::byte> hidden(result.row_bytes());
  quantize(result.dtype(), std::vector<float>(result.sizes[0], -INFINITY), hidden.data());
  for (std::int64_t row = 0; row < result.rows(); ++row) {
    const auto part_of = [&](const auto& all) {
      const std::size_t size = all.size() / result.rows();
      return std::span(all).subspan(row * size, size);
    };
    const std::int64_t matrix = row / result.sizes[1];
    const std::int64_t mask_row =
        (matrix / result.sizes[2] % mask.sizes[3] * mask.sizes[2] + matrix % mask.sizes[2]) * mask.sizes[1] +
        row % mask.sizes[1];
    std::vector<std::byte> kept = hidden;
    const auto keep = [&](std::int32_t cell) {
      if (cell >= 0 && cell < result.sizes[0])
        std::copy_n(&given[mask_row * hidden.size() + cell * bytes], bytes, &kept[cell * bytes]);
    };
    // Each block is walked once, however often it is picked.
    for (const std::int32_t pick : std::set(part_of(picks).begin(), part_of(picks).end())) {
      if (pick < 0 || pick >= choices || (!scores.empty() && !(part_of(scores)[pick] > -INFINITY))) continue;
      for (std::int64_t i = 0; i < block; ++i) keep(blocks.empty() ? pick : blocks[pick * block + i]);
    }
    std::ranges::for_each(part_of(extra), keep);
    KEEL_TRY(write_as(memory, result.row(row), kept));
  }
  return {};
}

using HostOp = Status (*)(const Step&, Memory&);

HostOp host_op_for(const Step& step) {
  const auto is_integer = [](const Layout& layout) { return layout.dtype() == DType::kI32; };
  if (step.op == "SQRT" || step.op == "LOG" || step.op == "CUMSUM") return transform;
  if (step.op == "CPY" && is_integer(step.sources[0]->layout) != is_integer(step.result)) return transform;
  if (step.op == "ARGMAX") return arg_max;
  if (step.op == "GET_ROWS" && is_integer(step.sources[0]->layout)) return get_integer_rows;
  if (step.op == "SET_ROWS" && !step.cache) return set_rows;
  return step.op == "TOP_K_MASK" ? top_k_mask : nullptr;
}

}  // namespace

bool runs_on_host(const Step& step) { return host_op_for(step) != nullptr; }

Status run_on_host(const Step& step, Memory& memory) { return host_op_for(step)(step, memory); }

}  // namespace keel::worker::ggml
