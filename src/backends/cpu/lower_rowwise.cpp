#include <cmath>
#include <utility>

#include "backends/cpu/lowering.h"

namespace keel::cpu {
namespace {

/// For each token, the cosines and then the signed sines that KernelTable::rotate takes.
const Buffer& add_rope_table(Compiler& compiler, const Node& node) {
  const Operand positions = compiler.operand(node.inputs[1]);
  const Operand frequencies = compiler.operand(node.inputs[2]);
  const std::int64_t pairs = frequencies.row_size();
  const Buffer* table = &compiler.temporary(bytes_of(DType::kF32, node.type.shape[0] * 4 * pairs));
  const bool adjacent = node.attributes.pairing == RopePairing::kAdjacent;
  const double scale = node.attributes.scale;
  constexpr std::int64_t kCostOfPair = 64;
  add_loop(
      compiler, kCostOfPair * pairs, pairs, [=](const Run& run) { return positions.entries(run); },
      [=](const Run& run, std::int64_t token, float* scratch) {
        const float* frequency = frequencies.floats(run, 0, scratch);
        float* cosines = run.address<float>(*table) + token * 4 * pairs;
        float* sines = cosines + 2 * pairs;
        const auto position = static_cast<double>(positions.integer(run, token));
        for (std::int64_t n = 0; n < pairs; ++n) {
          const std::int64_t first = adjacent ? 2 * n : n;
          const std::int64_t second = first + (adjacent ? 1 : pairs);
          const double angle = position * frequency[n];
          cosines[first] = cosines[second] = static_cast<float>(scale * std::cos(angle));
          sines[second] = static_cast<float>(scale * std::sin(angle));
          sines[first] = -sines[second];
        }
      });
  return *table;
}

void apply_unary(const kernels::KernelTable& table, Unary function, const float* x, float* out,
                 std::int64_t size) {
  const auto each = [&](auto formula) { std::transform(x, x + size, out, formula); };
  switch (function) {
    case Unary::kExp: return each([](float u) { return std::exp(u); });
    case Unary::kSigmoid: return table.sigmoid(x, out, size);
    case Unary::kSquaredRelu: return table.squared_relu(x, out, size);
    case Unary::kGeluErf: return table.gelu_erf(x, out, size);
    case Unary::kSignedSqrt: return each([](float u) { return std::copysign(std::sqrt(std::abs(u)), u); });
    case Unary::kSoftplus:
      return each([](float u) { return std::fmax(u, 0.0F) + std::log1p(std::exp(-std::abs(u))); });
  }
}

/// Computes one row of an op from that row of its first operand, `x`, which may be `out`. The scratch holds
/// two rows.
using RowFunction =
    std::function<void(const Run& run, std::int64_t row, const float* x, float* scratch, float* out)>;

RowFunction elementwise_function(Compiler& compiler, Value value, std::int64_t size) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable* table = &compiler.machine().kernels;
  const std::optional<Operand> b =
      node.inputs.size() > 1 ? std::optional(compiler.broadcast(node.inputs[1], value)) : std::nullopt;
  const bool has_one_factor =
      node.op == Op::kMul && compiler.graph()[node.inputs[1]].type.shape.row_size() == 1;
  return [=, op = node.op, with = node.attributes](const Run& run, std::int64_t row, const float* x,
                                                   float* scratch, float* out) {
    if (b && has_one_factor) return table->scale(x, *b->row<float>(run, row), out, size);
    const float* y = b ? b->floats(run, row, scratch) : nullptr;
    switch (op) {
      case Op::kScale: table->scale(x, with.scale, out, size); break;
      case Op::kUnary: apply_unary(*table, with.function, x, out, size); break;
      case Op::kActivate:
      case Op::kGated: table->activate(with.activation, x, y, out, size); break;
      case Op::kClampedGated: table->clamp_and_gate(x, y, with.scale, with.limit, out, size); break;
      case Op::kSoftCap: table->soft_cap(x, with.limit, out, size); break;
      case Op::kHadamard: table->hadamard(x, with.count, out, size); break;
      case Op::kDiv: std::transform(x, x + size, y, out, std::divides()); break;
      case Op::kMaximum:
        std::transform(x, x + size, y, out, [](float u, float v) { return std::fmax(u, v); });
        break;
      default: (op == Op::kAdd ? table->add : table->mul)(x, y, out, size);
    }
  };
}

RowFunction norm_function(Compiler& compiler, const Node& node) {
  const auto normalize = compiler.machine().kernels.normalize;
  const bool centred = node.op == Op::kLayerNorm;
  const Operand weight = compiler.operand(node.inputs[1]);
  const Operand bias = centred ? compiler.operand(node.inputs[2]) : weight;
  const std::int64_t size = weight.row_size();
  return [=, epsilon = node.attributes.epsilon](const Run& run, std::int64_t /*row*/, const float* x,
                                                float* scratch, float* out) {
    normalize(x, weight.floats(run, 0, scratch), centred ? bias.floats(run, 0, scratch + size) : nullptr,
              epsilon, out, size);
  };
}

}  // namespace

RowSource computed_rows(Compiler& compiler, RowChain chain) {
  const Operand first = compiler.broadcast(compiler.graph()[chain.front()].inputs[0], chain.front());
  std::vector<RowFunction> functions;
  for (const Value value : chain) {
    const Node& node = compiler.graph()[value];
    const bool is_norm = node.op == Op::kRmsNorm || node.op == Op::kLayerNorm;
    functions.push_back(is_norm ? norm_function(compiler, node)
                                : elementwise_function(compiler, value, first.row_size()));
  }
  return {first, 2, [=](const Run& run, std::int64_t row, float* scratch, float* out) {
            const float* x = first.floats(run, row, out);
            for (const RowFunction& function : functions)
              function(run, row, std::exchange(x, out), scratch, out);
            return x;
          }};
}

void lower_rowwise(Compiler& compiler, RowChain chain) {
  const RowSource source = computed_rows(compiler, chain);
  const Operand out = compiler.result(chain.back());
  add_row_loop(compiler, out, source.scratch_rows,
               [=, compute = source.compute](const Run& run, std::int64_t row, float* scratch) {
                 compute(run, row, scratch, out.row<float>(run, row));
               });
}

void lower_concat(Compiler& compiler, Value value) {
  const Operand a = compiler.operand(compiler.graph()[value].inputs[0]);
  const Operand b = compiler.operand(compiler.graph()[value].inputs[1]);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, out, 0, [=](const Run& run, std::int64_t row, float* /*scratch*/) {
    a.copy_row(run, row, out.row(run, row));
    b.copy_row(run, row, out.row(run, row) + bytes_of(DType::kF32, a.row_size()));
  });
}

void lower_cast(Compiler& compiler, Value value) {
  const kernels::KernelTable* table = &compiler.machine().kernels;
  const Operand x = compiler.operand(compiler.graph()[value].inputs[0]);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, out, 1, [=](const Run& run, std::int64_t row, float* scratch) {
    if (x.dtype() == out.dtype()) return x.copy_row(run, row, out.row(run, row));
    out.set_row(run, row, x.floats(run, row, scratch), *table);
  });
}

void lower_rope(Compiler& compiler, Value value, RopeTables& tables) {
  const Graph& graph = compiler.graph();
  const Node& node = graph[value];
  const RopePairing pairing = node.attributes.pairing;
  const Buffer*& known = tables[{node.inputs[1].id, node.inputs[2].id, pairing, node.attributes.scale}];
  if (known == nullptr) known = &add_rope_table(compiler, node);

  const Buffer* table = &compiler.use(*known);
  const auto rotate = compiler.machine().kernels.rotate;
  const Operand x = compiler.operand(node.inputs[0]);
  const Operand out = compiler.result(value);
  const std::int64_t rotated = 2 * graph[node.inputs[2]].type.shape[0];
  add_row_loop(compiler, out, 1, [=](const Run& run, std::int64_t row, float* scratch) {
    const float* head = x.floats(run, row, scratch);
    const float* cosines = run.address<float>(*table) + row / out.shape()[1] * 2 * rotated;
    auto* result = out.row<float>(run, row);
    rotate(pairing, head, cosines, cosines + rotated, result, rotated);
    std::copy(head + rotated, head + out.row_size(), result + rotated);
  });
}

}  // namespace keel::cpu
