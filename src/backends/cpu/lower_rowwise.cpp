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

}  // namespace

void lower_elementwise(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable* table = &compiler.machine().kernels;
  const Operand a = compiler.operand(node.inputs[0]);
  const Operand b = node.inputs.size() > 1 ? compiler.broadcast(node.inputs[1], value) : a;
  const Operand out = compiler.result(value);
  const std::int64_t size = out.row_size();
  add_row_loop(compiler, out, 2,
               [=, op = node.op, with = node.attributes](const Run& run, std::int64_t row, float* scratch) {
                 if (op == Op::kCast && a.dtype() == out.dtype())
                   return a.copy_row(run, row, out.row(run, row));
                 const float* x = a.floats(run, row, scratch);
                 if (op == Op::kCast) return out.set_row(run, row, x, *table);
                 auto* result = out.row<float>(run, row);
                 if (op == Op::kScale) return table->scale(x, with.scale, result, size);
                 if (op == Op::kActivate) return table->activate(with.activation, x, nullptr, result, size);
                 const float* y = b.floats(run, row, scratch + size);
                 if (op == Op::kGated) return table->activate(with.activation, x, y, result, size);
                 (op == Op::kAdd ? table->add : table->mul)(x, y, result, size);
               });
}

void lower_norm(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const auto normalize = compiler.machine().kernels.normalize;
  const bool centred = node.op == Op::kLayerNorm;
  const Operand x = compiler.operand(node.inputs[0]);
  const Operand weight = compiler.operand(node.inputs[1]);
  const Operand bias = centred ? compiler.operand(node.inputs[2]) : weight;
  const Operand out = compiler.result(value);
  const std::int64_t size = out.row_size();
  add_row_loop(compiler, out, 3,
               [=, epsilon = node.attributes.epsilon](const Run& run, std::int64_t row, float* scratch) {
                 normalize(x.floats(run, row, scratch), weight.floats(run, 0, scratch + size),
                           centred ? bias.floats(run, 0, scratch + 2 * size) : nullptr, epsilon,
                           out.row<float>(run, row), size);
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
