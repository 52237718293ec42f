#include "base/byte_order.h"
#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

using Purpose = Scope::Purpose;

bool is_one_matrix(const Layout& layout) { return layout.sizes[2] == 1 && layout.sizes[3] == 1; }

Result<Value> product_with(Translator& t, Value x, const Source& matrix) {
  KEEL_ASSIGN(const Value weight,
              t.scope.read(matrix, {matrix.layout.sizes[1], matrix.layout.sizes[0]}, Purpose::kMatrix));
  Value& product = t.products[{x.id, weight.id}];
  if (!product) product = t.b().matmul(x, weight);
  return product;
}

/// Devices fuse consecutive products of one x, and llama.cpp puts other steps between them. So those that are
/// about to come are made now. Their steps find them, unless x has changed.
Status multiply_ahead(Translator& t, Value x) {
  constexpr std::ptrdiff_t kReach = 12;
  const Step* const end = t.description.steps().data() + t.description.steps().size();
  for (const Step& later : std::span(t.step + 1, std::min(end - t.step - 1, kReach))) {
    const bool is_sibling = later.op == "MUL_MAT" && later.sources[0] && later.sources[1] &&
                            later.sources[1]->layout == t.source(1).layout;
    if (is_sibling) {
      const Source& matrix = *later.sources[0];
      if (matrix.leaf == matrix.layout && t.scope.is_weight(matrix, Purpose::kMatrix) &&
          is_one_matrix(matrix.layout) && matrix.layout.sizes[0] == t.sizes(1)[0] &&
          matrix.layout.dtype() != DType::kI32)
        KEEL_TRY(product_with(t, x, matrix).status());
    }
    const Range written = later.result.range();
    const Range read = t.source(1).layout.range();
    if (written.begin < read.end && read.begin < written.end) break;
  }
  return {};
}

/// Each row's place among all the rows of the destination. Those of a batch are checked against its own.
Filler flat_indices(const Layout& indices, const std::array<std::int64_t, 4>& rows, std::int64_t limit) {
  return [=](Memory& memory, std::byte* flat) -> Status {
    std::vector<std::byte> bytes(indices.dense_bytes());
    KEEL_TRY(memory.read(indices, bytes.data()));
    for (std::int64_t i = 0; i < rows[1] * rows[2] * rows[3]; ++i) {
      const std::int64_t batch = i / rows[1];
      const std::int64_t list =
          batch / rows[2] % indices.sizes[2] * indices.sizes[1] + batch % rows[2] % indices.sizes[1];
      const std::byte* at = &bytes[(list * rows[1] + i % rows[1]) * indices.block_bytes()];
      const std::int64_t index =
          indices.type == Layout::kI64 ? load<std::int64_t>(at) : load<std::int32_t>(at);
      if (index < 0 || index >= limit)
        return error(StatusCode::kOutOfRange, "SET_ROWS: the index {} is outside the {} rows", index, limit);
      store(flat + 4 * i, static_cast<std::int32_t>(batch * limit + index));
    }
    return {};
  };
}

/// The first source, as `count` rows, goes to these places of the result, which becomes a state.
Result<Value> store_rows(Translator& t, std::int64_t count, Value places) {
  const Layout& destination = t.step->result;
  KEEL_TRY(accept_only(destination.is_dense() && destination.count() / destination.sizes[0] <= INT32_MAX,
                       "a destination with gaps, or of 2^31 rows"));
  KEEL_ASSIGN(Value values, t.scope.floats(t.source(0), {count, destination.sizes[0]}));
  if (const Scope::Write* from = t.scope.holder(t.source(0).layout.range());
      from != nullptr && from->is_state)
    values = t.b().cast(values, DType::kF32);
  KEEL_ASSIGN(const Value state, t.scope.state(destination));
  if (!state) return state;
  Shape shape = t.b().type(state).shape;
  shape[0] = count;
  return t.b().scatter_rows(state, places, t.scope.reshaped(values, shape));
}

}  // namespace

Value batched_product(Translator& t, Value x, Value matrices, std::int64_t b, std::int64_t h) {
  if (!x || !matrices) return {};
  const Shape shape = t.b().type(x).shape;
  const std::int64_t count = shape.row_count();
  const Value choices = t.indices(
      fmt::format("matrices {} by {} for {}", b, h, to_string(shape)), count, [=](std::int64_t row) {
        const std::int64_t batch = row / shape[2];
        return batch / shape[1] / (shape[0] / b) * h + batch % shape[1] / (shape[1] / h);
      });
  const Value products =
      t.b().expert_matmul(t.b().reshape(x, {shape[0] * shape[1], shape[2], shape[3]}), matrices,
                          t.scope.reshaped(choices, {shape[0] * shape[1], shape[2]}));
  return t.b().reshape(products, {shape[0], shape[1], shape[2], t.b().type(matrices).shape[1]});
}

Result<Value> multiply(Translator& t) {
  const auto [depth, rows, h, b] = t.sizes(0);
  const auto [x_depth, tokens, heads, batches] = t.sizes(1);
  KEEL_TRY(require_that(depth == x_depth && heads % h == 0 && batches % b == 0 &&
                            t.step->result.sizes == std::array{rows, tokens, heads, batches},
                        "the shapes do not match"));
  if (is_one_matrix(t.source(0).layout)) {
    KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1)));
    KEEL_ASSIGN(const Value product, product_with(t, x, t.source(0)));
    KEEL_TRY(multiply_ahead(t, x));
    return product;
  }
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1), {batches * heads, tokens, depth}));
  KEEL_ASSIGN(const Value matrices, t.scope.read(t.source(0), {b * h, rows, depth}, Purpose::kMatrix));
  return batched_product(t, t.b().reshape(x, {batches, heads, tokens, depth}), matrices, b, h);
}

Result<Value> multiply_experts(Translator& t) {
  const auto [depth, rows, experts, more_experts] = t.sizes(0);
  const auto [x_depth, x_rows, tokens, batches] = t.sizes(1);
  const std::int64_t used = t.sizes(2)[0];
  KEEL_TRY(require_that(more_experts == 1 && batches == 1 &&
                            t.sizes(2) == std::array<std::int64_t, 4>{used, tokens, 1, 1} &&
                            t.step->result.sizes == std::array<std::int64_t, 4>{rows, used, tokens, 1},
                        "the shapes do not match"));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1), {tokens, x_rows, x_depth}));
  KEEL_ASSIGN(const Value weights, t.scope.read(t.source(0), {experts, rows, depth}, Purpose::kMatrix));
  KEEL_ASSIGN(const Value choices, t.scope.read(t.source(2), {tokens, used}));
  return t.b().expert_matmul(x, weights, choices);
}

Result<Value> get_rows(Translator& t) {
  const auto [size, rows, h, b] = t.sizes(0);
  const std::int64_t count = t.sizes(1)[0];
  KEEL_TRY(require_that(t.sizes(1) == std::array<std::int64_t, 4>{count, h, b, 1} &&
                            t.step->result.sizes == std::array{size, count, h, b},
                        "the shapes do not match"));
  const bool is_single = h * b == 1;
  KEEL_ASSIGN(const Value table,
              t.scope.read(t.source(0), is_single ? Shape{rows, size} : Shape{h * b, rows, size}));
  KEEL_ASSIGN(const Value indices, t.scope.read(t.source(1), is_single ? Shape{count} : Shape{h * b, count}));
  return is_single ? t.b().gather_rows(table, indices) : t.b().gather_within(table, indices);
}

Result<Value> set_rows(Translator& t) {
  const Layout& destination = t.step->result;
  const std::array<std::int64_t, 4>& rows = t.sizes(0);
  KEEL_ASSIGN(const Layout indices, t.scope.on_host(t.source(1)));
  KEEL_TRY(require_that((indices.type == Layout::kI64 || indices.dtype() == DType::kI32) &&
                            indices.sizes[0] == rows[1] && rows[2] % indices.sizes[1] == 0 &&
                            rows[3] % indices.sizes[2] == 0 && indices.sizes[3] == 1 &&
                            destination.sizes == std::array{rows[0], destination.sizes[1], rows[2], rows[3]},
                        "the shapes do not match"));
  const std::int64_t count = rows[1] * rows[2] * rows[3];
  const std::string key =
      key_of(indices) + fmt::format(" for {}, {} and {}", destination.sizes[1], rows[2], rows[3]);
  Translation::Input places{{DType::kI32, {count}}};
  places.fill = flat_indices(indices, rows, destination.sizes[1]);
  return store_rows(t, count, t.scope.input(key, std::move(places)));
}

Result<Value> quantize_rows(Translator& t) {
  const Layout& from = t.source(0).layout;
  // Narrower floats often fall exactly between two codes, which a device may round another way than ggml.
  KEEL_TRY(accept_only(from.dtype() == DType::kF32, "copies from this type to Q8_0"));
  KEEL_TRY(require_that(from.count() == t.step->result.count(), "the result has the wrong size"));
  const std::int64_t count = from.count() / t.step->result.sizes[0];
  return store_rows(t, count, t.indices("all rows", count, std::identity()));
}

}  // namespace keel::worker::ggml
