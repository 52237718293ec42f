#include <cmath>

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
    case Unary::kSoftplus:
      return each([](float u) { return std::fmax(u, 0.0F) + std::log1p(std::exp(-std::abs(u))); });
  }
}

RowSource elementwise_rows(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable* table = &compiler.machine().kernels;
  const Operand a = compiler.broadcast(node.inputs[0], value);
  const Operand b = node.inputs.size() > 1 ? compiler.broadcast(node.inputs[1], value) : a;
  const std::int64_t size = a.row_size();
  return {a, 2,
          [=, op = node.op, with = node.attributes](const Run& run, std::int64_t row, float* scratch,
                                                    float* out) {
            const float* x = a.floats(run, row, scratch);
            const auto y = [&] { return b.floats(run, row, scratch + size); };
            switch (op) {
              case Op::kScale: table->scale(x, with.scale, out, size); break;
              case Op::kUnary: apply_unary(*table, with.function, x, out, size); break;
              case Op::kActivate: table->activate(with.activation, x, nullptr, out, size); break;
              case Op::kGated: table->activate(with.activation, x, y(), out, size); break;
              case Op::kClampedGated: table->clamp_and_gate(x, y(), with.scale, with.limit, out, size); break;
              case Op::kSoftCap:
                std::transform(x, x + size, out,
                               [&](float u) { return with.limit * std::tanh(u / with.limit); });
                break;
              case Op::kDiv: std::transform(x, x + size, y(), out, std::divides()); break;
              case Op::kMaximum:
                std::transform(x, x + size, y(), out, [](float u, float v) { return std::fmax(u, v); });
                break;
              default: (op == Op::kAdd ? table->add : table->mul)(x, y(), out, size);
            }
            return out;
          }};
}

RowSource normalized_rows(Compiler& compiler, const Node& node) {
  const auto normalize = compiler.machine().kernels.normalize;
  const bool centred = node.op == Op::kLayerNorm;
  const Operand x = compiler.operand(node.inputs[0]);
  const Operand weight = compiler.operand(node.inputs[1]);
  const Operand bias = centred ? compiler.operand(node.inputs[2]) : weight;
  const std::int64_t size = x.row_size();
  return {
      x, 3,
      [=, epsilon = node.attributes.epsilon](const Run& run, std::int64_t row, float* scratch, float* out) {
        normalize(x.floats(run, row, scratch), weight.floats(run, 0, scratch + size),
                  centred ? bias.floats(run, 0, scratch + 2 * size) : nullptr, epsilon, out, size);
        return out;
      }};
}

}  // namespace

RowSource computed_rows(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const bool is_norm = node.op == Op::kRmsNorm || node.op == Op::kLayerNorm;
  return is_norm ? normalized_rows(compiler, node) : elementwise_rows(compiler, value);
}

void lower_rowwise(Compiler& compiler, Value value) {
  const RowSource source = computed_rows(compiler, value);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, out, source.scratch_rows,
               [=, compute = source.compute](const Run& run, std::int64_t row, float* scratch) {
                 compute(run, row, scratch, out.row<float>(run, row));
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
