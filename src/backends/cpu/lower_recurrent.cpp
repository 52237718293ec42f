// The ops that carry a state from token to token.

#include <cmath>

#include "backends/cpu/lowering.h"
#include "device/index_errors.h"

namespace keel::cpu {

/// The threads divide the heads. Each scans the tokens one by one, so the bits do not depend on the batch.
void lower_gated_delta_rule(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable* table = &compiler.machine().kernels;
  const Operand queries = compiler.operand(node.inputs[0]);
  const Operand keys = compiler.operand(node.inputs[1]);
  const Operand values = compiler.operand(node.inputs[2]);
  const Operand log_decays = compiler.operand(node.inputs[3]);
  const Operand betas = compiler.operand(node.inputs[4]);
  const Operand slots = compiler.operand(node.inputs[6]);
  const Operand out = compiler.result(value);
  const Operand state = compiler.result(compiler.graph().results(value)[1]);
  const float scale = node.attributes.scale;
  const std::int64_t heads = state.shape()[1];
  const std::int64_t key_heads = keys.shape()[1];
  const std::int64_t key_size = keys.row_size();
  const std::int64_t size = values.row_size();

  const auto step = [=](const Run& run, std::int64_t token, std::int64_t head, float* scratch) -> Status {
    std::array<float*, 2> matrices{};
    for (const int side : {0, 1}) {
      const std::int64_t slot = slots.integer(run, token, side);
      if (slot < 0 || slot >= state.shape()[0])
        return backend::bad_index(Op::kGatedDeltaRule, slot, state.shape()[0]);
      matrices[side] = state.row<float>(run, (slot * heads + head) * key_size);
    }
    const auto [from, to] = matrices;
    const std::int64_t key_row = token * key_heads + head / (heads / key_heads);
    const float* q = queries.floats(run, key_row, scratch + 2 * size);
    const float* k = keys.floats(run, key_row, scratch + 2 * size + key_size);
    const float* v = values.floats(run, token * heads + head, scratch + size);
    const float decay = std::exp(log_decays.number(run, token, head));
    const float beta = betas.number(run, token, head);

    float* delta = scratch;
    std::fill_n(delta, size, 0.0F);
    for (std::int64_t i = 0; i < key_size; ++i) table->blend(delta, 1, from + i * size, k[i], delta, size);
    table->blend(v, beta, delta, -beta * decay, delta, size);
    auto* result = out.row<float>(run, token * heads + head);
    std::fill_n(result, size, 0.0F);
    for (std::int64_t i = 0; i < key_size; ++i) {
      table->blend(from + i * size, decay, delta, k[i], to + i * size, size);
      table->blend(result, 1, to + i * size, scale * q[i], result, size);
    }
    return {};
  };
  add_loop(
      compiler, key_size * size, 2 * (key_size + size),
      [=](const Run& run) { return out.entries(run) == 0 ? 0 : heads; },
      [=](const Run& run, std::int64_t head, float* scratch) -> Status {
        for (std::int64_t token = 0; token < out.entries(run); ++token)
          KEEL_TRY(step(run, token, head, scratch));
        return {};
      });
}

}  // namespace keel::cpu
