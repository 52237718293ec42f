// The ops that move values and compute nothing.

#include <cmath>
#include <numeric>

#include "base/byte_order.h"
#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

/// The shape in which the axes up to `axis` are one row, as `GraphBuilder::concat` takes it.
Shape rows_through(const Sizes& sizes, std::size_t axis) {
  const auto* const border = sizes.begin() + axis + 1;
  return {std::accumulate(border, sizes.end(), std::int64_t{1}, std::multiplies()), 1,
          std::accumulate(sizes.begin(), border, std::int64_t{1}, std::multiplies())};
}

/// Fills the indices of the state's entries that make up these rows of a step's result.
void list_entries(const Layout& result, const Layout& cache, std::uint64_t entry_bytes,
                  std::span<const std::int64_t> rows, std::byte* indices) {
  const std::uint64_t count = result.row_bytes() / entry_bytes;
  for (const std::int64_t row : rows) {
    const std::uint64_t first = (result.row_start(row) - cache.address) / entry_bytes;
    for (std::uint64_t i = 0; i < count; ++i, indices += 4)
      store(indices, static_cast<std::int32_t>(first + i));
  }
}

/// The entries of the cache's state that the step writes.
Result<Value> entries_written(Translator& t, std::int64_t count, std::uint64_t entry_bytes) {
  std::optional<Layout> indices;
  if (t.step->op == "SET_ROWS") {
    KEEL_ASSIGN(indices, t.scope.on_host(t.source(1)));
  }
  const Layout source = t.source(0).layout;
  Layout result = t.step->result;
  Layout cache = *t.step->cache;
  // Only the offset matters, so all layers get the same input.
  result.address -= std::exchange(cache.address, 0);
  const auto fill = [=](Memory& memory, std::byte* entries) -> Status {
    std::vector<std::int64_t> rows;
    if (indices) {
      KEEL_ASSIGN(rows, destination_rows(memory, *indices, source, result));
    } else {
      rows.resize(result.rows());
      std::iota(rows.begin(), rows.end(), 0);
    }
    list_entries(result, cache, entry_bytes, rows, entries);
    return {};
  };
  const std::string key = fmt::format("{} entries of {} in {}{}", count, entry_bytes, key_of(result),
                                      indices ? key_of(*indices) : "");
  return t.scope.input(key, {{DType::kI32, {count}}, fill, !indices});
}

}  // namespace

Result<Value> copy(Translator& t) {
  const Layout& from = t.source(0).layout;
  KEEL_ASSIGN(const Value value, t.scope.read(t.source(0), from.shape()));
  if (const Result<Layout> origin = t.scope.on_host(t.source(0));
      origin.ok() && *origin == from && from.dtype() == DType::kF32 &&
      t.step->result.dtype() == DType::kF16 && from.sizes == t.step->result.sizes)
    t.write.converted_from = from;
  const Scope::Write* holder = t.scope.holder(from.range());
  t.write.holds_positions = holder != nullptr && holder->holds_positions;
  return t.b().cast(value, t.step->result.dtype());
}

Result<Value> fill(Translator& t) { return t.scope.constant(t.step->real(0), t.step->result.count()); }

Result<Value> count_up(Translator& t) {
  const float start = t.step->real(0);
  const float stride = t.step->real(2);
  const std::int64_t count = t.step->result.count();
  const auto fill = [=](Memory& /*memory*/, std::byte* values) {
    for (std::int64_t i = 0; i < count; ++i) store(values + 4 * i, start + stride * static_cast<float>(i));
    return Status();
  };
  return t.scope.input(fmt::format("{} from {} by {}", count, start, stride),
                       {{DType::kF32, {count}}, fill, true});
}

Result<Value> concat(Translator& t) {
  const std::size_t axis = t.step->parameters[0];
  KEEL_TRY(require_that(axis < 4, "there is no such axis"));
  Sizes joined = t.sizes(0);
  Sizes other = t.sizes(1);
  joined[axis] = other[axis] += joined[axis];
  KEEL_TRY(require_shapes(joined == other && joined == t.step->result.sizes));
  KEEL_TRY(accept_only(t.step->result.dtype() != DType::kI32, "this op for integers"));
  // A convolution's inputs are transposed only for this op, and the convolution would transpose them back.
  const Layout& second = t.source(1).layout;
  const bool transposes = axis == 0 && second.type == t.step->result.type && second.dtype() == DType::kF32 &&
                          t.source(0).layout.type == second.type && second.strides[1] == sizeof(float) &&
                          t.step->result.is_dense();
  std::array<Value, 2> parts;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Source source = transposes ? reordered(t.source(i), {1, 0, 2, 3}) : t.source(i);
    KEEL_ASSIGN(parts[i], t.scope.floats(source, rows_through(source.layout.sizes, transposes ? 1 : axis)));
  }
  const Value value = t.b().concat(parts[0], parts[1]);
  if (transposes) t.write.transposed = t.b().reshape(value, {joined[3] * joined[2], joined[0], joined[1]});
  return value;
}

Result<Value> repeat(Translator& t) {
  KEEL_TRY(accept_only(t.step->result.dtype() != DType::kI32, "this op for integers"));
  KEEL_ASSIGN(Value value, t.scope.floats(t.source(0), outermost_first(t.sizes(0))));
  for (int axis = 0; axis < 4; ++axis) {
    KEEL_TRY(require_shapes(t.step->result.sizes[axis] % t.sizes(0)[axis] == 0));
    value = t.repeated(value, 3 - axis, t.step->result.sizes[axis]);
  }
  return t.b().cast(value, DType::kF32);
}

Result<Value> pad(Translator& t) {
  Sizes padded = t.sizes(0);
  for (std::size_t i = 0; i < 8; ++i) padded[i / 2] += t.step->parameters[i];
  KEEL_TRY(require_shapes(padded == t.step->result.sizes));
  KEEL_ASSIGN(Value value, t.scope.floats(t.source(0)));
  value = t.b().cast(value, DType::kF32);
  Sizes sizes = t.sizes(0);
  for (std::size_t i = 0; i < 8; ++i) {
    const std::size_t axis = i / 2;
    Sizes margin = sizes;
    margin[axis] = t.step->parameters[i];
    if (margin[axis] == 0) continue;
    const Shape shape = rows_through(margin, axis);
    const Value zeros = t.scope.reshaped(t.scope.constant(0, shape.element_count()), shape);
    value = t.b().reshape(value, rows_through(sizes, axis));
    value = i % 2 == 0 ? t.b().concat(zeros, value) : t.b().concat(value, zeros);
    sizes[axis] += margin[axis];
  }
  return value;
}

Result<Value> get_rows(Translator& t) {
  const auto [size, rows, h, b] = t.sizes(0);
  const std::int64_t count = t.sizes(1)[0];
  KEEL_TRY(require_shapes(t.sizes(1) == Sizes{count, h, b, 1} &&
                          t.step->result.sizes == Sizes{size, count, h, b}));
  const bool is_single = h * b == 1;
  KEEL_ASSIGN(const Value table,
              t.scope.read(t.source(0), is_single ? Shape{rows, size} : Shape{h * b, rows, size}));
  KEEL_ASSIGN(const Value indices, t.scope.read(t.source(1), is_single ? Shape{count} : Shape{h * b, count}));
  return is_single ? t.b().gather_rows(table, indices) : t.b().gather_within(table, indices);
}

Status check_set_rows(const Step& step) {
  const Sizes& rows = step.sources[0]->layout.sizes;
  const Layout& indices = step.sources[1]->layout;
  return require_shapes((indices.type == Layout::kI64 || indices.dtype() == DType::kI32) &&
                        indices.sizes[0] == rows[1] && rows[2] % indices.sizes[1] == 0 &&
                        rows[3] % indices.sizes[2] == 0 && indices.sizes[3] == 1 &&
                        step.result.sizes == Sizes{rows[0], step.result.sizes[1], rows[2], rows[3]});
}

Result<std::vector<std::int64_t>> destination_rows(Memory& memory, const Layout& indices,
                                                   const Layout& source, const Layout& destination) {
  KEEL_TRY(memory.check_host_room(indices.dense_bytes() + source.rows() * sizeof(std::int64_t)));
  std::vector<std::byte> bytes(indices.dense_bytes());
  KEEL_TRY(memory.read(indices, bytes.data()));
  const Sizes& sizes = source.sizes;
  const std::int64_t limit = destination.sizes[1];
  std::vector<std::int64_t> rows;
  rows.reserve(source.rows());
  for (std::int64_t batch = 0; batch < sizes[2] * sizes[3]; ++batch) {
    const std::int64_t list =
        batch / sizes[2] % indices.sizes[2] * indices.sizes[1] + batch % sizes[2] % indices.sizes[1];
    for (std::int64_t i = 0; i < sizes[1]; ++i) {
      const std::byte* at = &bytes[(list * sizes[1] + i) * indices.block_bytes()];
      const std::int64_t index =
          indices.type == Layout::kI64 ? load<std::int64_t>(at) : load<std::int32_t>(at);
      if (index < 0 || index >= limit)
        return error(StatusCode::kOutOfRange, "SET_ROWS: the index {} is outside the {} rows", index, limit);
      rows.push_back(batch * limit + index);
    }
  }
  return rows;
}

Status update_cache(Translator& t) {
  const Step& step = *t.step;
  const Layout& from = t.source(0).layout;
  KEEL_TRY(step.op == "SET_ROWS" ? check_set_rows(step)
                                 : require_shapes(from.count() == step.result.count()));
  // Narrower floats often fall exactly between two codes, which a device may round another way than ggml.
  KEEL_TRY(
      accept_only(from.dtype() == DType::kF32 || step.op == "SET_ROWS" || !is_quantized(step.result.dtype()),
                  "copies from this type to Q8_0"));
  Shape shape = t.description.cache_type(*step.cache).value_or(TensorType()).shape;
  KEEL_TRY(accept_only(shape[0] <= INT32_MAX, "a cache of 2^31 rows"));
  const std::uint64_t entry_bytes = step.cache->dense_bytes() / shape[0];
  shape[0] = from.count() / (shape.element_count() / shape[0]);
  KEEL_ASSIGN(const Value entries, entries_written(t, shape[0], entry_bytes));
  KEEL_ASSIGN(Value values, step.op == "FILL" ? fill(t) : t.scope.floats(t.source(0), shape));
  if (const Scope::Write* holder = t.scope.holder(from.range()); holder != nullptr && holder->is_state)
    values = t.b().cast(values, DType::kF32);
  KEEL_ASSIGN(const Value state, t.scope.state(*step.cache));
  const Value updated = t.b().scatter_rows(state, entries, t.scope.reshaped(values, shape));
  if (!updated) return t.b().build({}).status();
  t.scope.write({.layout = *step.cache, .value = updated, .is_state = true});
  return {};
}

}  // namespace keel::worker::ggml
