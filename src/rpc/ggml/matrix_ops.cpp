#include "base/byte_order.h"
#include "rpc/ggml/translator.h"

namespace keel::worker::ggml {
namespace {

using Purpose = Scope::Purpose;

bool is_one_matrix(const Layout& layout) { return layout.sizes[2] == 1 && layout.sizes[3] == 1; }

/// ggml's codes for the least precision of a product's sums (parameter 0) and of its activations (3).
Result<int> bits_for(std::uint32_t precision) {
  switch (precision) {
    case 0:
    case 30:
    case 40: return 0;  // Every device keeps the 8 bits of a block, let alone 4.
    case 10: return 24;
    case 15: return 8;
    case 20: return 11;
    default: return error(StatusCode::kUnsupported, "Keel does not know the precision {}", precision);
  }
}

/// A device may round the activations to the precision of the weights, so a demand for floats widens those.
Result<Value> read_matrices(Translator& t, const Source& source, const Shape& shape) {
  constexpr std::uint32_t kIsHadamard = 1;  // This hint only allows a faster way.
  KEEL_TRY(
      accept_only(t.step->parameters[1] <= kIsHadamard, fmt::format("the hint {}", t.step->parameters[1])));
  KEEL_TRY(bits_for(t.step->parameters[0]).status());
  KEEL_ASSIGN(const int bits, bits_for(t.step->parameters[3]));
  KEEL_ASSIGN(const Value matrices, t.scope.read(source, shape, Purpose::kMatrix));
  return bits > 0 && t.b().type(matrices).dtype != DType::kF32 ? t.b().cast(matrices, DType::kF32) : matrices;
}

Result<Value> product_with(Translator& t, Value x, const Source& matrix) {
  KEEL_ASSIGN(const Value weight, read_matrices(t, matrix, {matrix.layout.sizes[1], matrix.layout.sizes[0]}));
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
    const bool is_sibling = later.op == "MUL_MAT" && later.parameters == t.step->parameters &&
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

/// The experts that each token uses, as I32 [tokens, used].
struct Experts {
  Value ids;  ///< With 0 in place of -1.
  /// Set if an id may be -1. For each id, it is 0 if that is -1, and otherwise 1 more than its position.
  Value places;

  /// Sets the rows of x [tokens, used, size] whose id is -1 to zeros.
  Value clear_unused(Translator& t, Value x) const {
    if (!places || !x) return x;
    const Shape shape = t.b().type(x).shape;
    const Value zeros = t.scope.reshaped(t.scope.constant(0, shape[2]), {1, 1, shape[2]});
    const Value rows = t.b().concat(zeros, t.b().reshape(x, {1, 1, shape.element_count()}));
    return t.b().reshape(t.b().gather_rows(t.b().reshape(rows, {shape.row_count() + 1, shape[2]}), places),
                         shape);
  }
};

Result<Experts> read_experts(Translator& t) {
  const Shape shape = {t.sizes(2)[1], t.sizes(2)[0]};
  KEEL_TRY(require_that(t.source(2).layout.dtype() == DType::kI32, "the ids must be I32"));
  if (const Scope::Write* from = t.scope.holder(t.source(2).layout.range());
      from != nullptr && from->holds_positions) {
    KEEL_ASSIGN(const Value ids, t.scope.read(t.source(2), shape));
    return Experts{ids};
  }
  KEEL_ASSIGN(const Layout given, t.scope.on_host(t.source(2)));
  const Assumptions assumes = t.assumptions & kExpertsAreChosen;
  const auto input = [&](bool gives_places, const Shape& input_shape) {
    const auto fill = [=](Memory& memory, std::byte* values) -> Status {
      KEEL_TRY(memory.read(given, values));
      for (std::int64_t i = 0; i < given.count(); ++i) {
        const bool is_unused = load<std::int32_t>(values + 4 * i) == -1;
        if (is_unused && assumes != 0) return {kAssumptionFails, "an expert's id is -1"};
        if (is_unused || gives_places)
          store(values + 4 * i, static_cast<std::int32_t>(is_unused ? 0 : i + 1));
      }
      return {};
    };
    return t.scope.input((gives_places ? "places of " : "experts ") + key_of(given),
                         {.type = {DType::kI32, input_shape}, .fill = fill, .assumes = assumes});
  };
  return Experts{input(false, shape), assumes != 0 ? Value() : input(true, {given.count()})};
}

}  // namespace

int demanded_bits(const Description& description, const Step& step) {
  if (step.op != "MUL_MAT" && step.op != "MUL_MAT_ID") return 0;
  if (!step.sources[0]->leaf || description.writes(step.sources[0]->layout.range())) return 0;
  const Result<int> sums = bits_for(step.parameters[0]);
  const Result<int> activations = bits_for(step.parameters[3]);
  return sums.ok() && activations.ok() ? std::max(*sums, *activations) : 0;
}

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
  KEEL_TRY(require_shapes(depth == x_depth && heads % h == 0 && batches % b == 0 &&
                          t.step->result.sizes == Sizes{rows, tokens, heads, batches}));
  if (is_one_matrix(t.source(0).layout)) {
    KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1)));
    KEEL_ASSIGN(const Value product, product_with(t, x, t.source(0)));
    if (t.looks_ahead && t.step->parameters[3] == 0) KEEL_TRY(multiply_ahead(t, x));
    return product;
  }
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1), {batches * heads, tokens, depth}));
  KEEL_ASSIGN(const Value matrices, read_matrices(t, t.source(0), {b * h, rows, depth}));
  return batched_product(t, t.b().reshape(x, {batches, heads, tokens, depth}), matrices, b, h);
}

Result<Value> multiply_experts(Translator& t) {
  const auto [depth, rows, experts, more_experts] = t.sizes(0);
  const auto [x_depth, x_rows, tokens, batches] = t.sizes(1);
  const std::int64_t used = t.sizes(2)[0];
  KEEL_TRY(require_shapes(more_experts == 1 && batches == 1 && t.sizes(2) == Sizes{used, tokens, 1, 1} &&
                          t.step->result.sizes == Sizes{rows, used, tokens, 1}));
  KEEL_ASSIGN(const Experts chosen, read_experts(t));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(1), {tokens, x_rows, x_depth}));
  KEEL_ASSIGN(const Value weights, read_matrices(t, t.source(0), {experts, rows, depth}));
  return chosen.clear_unused(t, t.b().expert_matmul(x, weights, chosen.ids));
}

Result<Value> add_expert_biases(Translator& t) {
  const auto [size, used, tokens, batches] = t.sizes(0);
  const std::int64_t experts = t.sizes(1)[1];
  KEEL_TRY(require_shapes(batches == 1 && t.sizes(1) == Sizes{size, experts, 1, 1} &&
                          t.sizes(2) == Sizes{used, tokens, 1, 1} && t.step->result.sizes == t.sizes(0)));
  KEEL_ASSIGN(const Experts chosen, read_experts(t));
  KEEL_ASSIGN(const Value x, t.scope.floats(t.source(0), {tokens, used, size}));
  KEEL_ASSIGN(const Value biases, t.scope.read(t.source(1), {1, experts, size}));
  return t.b().add(x, chosen.clear_unused(t, t.b().gather_within(biases, chosen.ids)));
}

}  // namespace keel::worker::ggml
