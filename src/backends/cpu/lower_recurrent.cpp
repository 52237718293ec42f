// The ops that carry a state from token to token. The threads divide the heads, and each scans the tokens one
// by one, so the bits do not depend on the batch.

#include <cmath>

#include "backends/cpu/lowering.h"
#include "device/index_errors.h"
#include "graph/mixers.h"

namespace keel::cpu {
namespace {

/// One head's rows lie a whole token apart, which is too far for the processor to fetch them ahead by itself.
constexpr std::int64_t kTokensAhead = 8;

/// A state [slots, heads, rows, size], and the slots that each token reads and writes.
struct RecurrentState {
  Op op;
  Operand slots;
  Operand state;

  /// The rows of one head, in the slot to read and in the slot to write.
  Result<std::array<float*, 2>> locate(const Run& run, std::int64_t token, std::int64_t head) const {
    const Shape& shape = state.shape();
    std::array<float*, 2> matrices{};
    for (const int side : {0, 1}) {
      const std::int64_t slot = slots.integer(run, token, side);
      if (slot < 0 || slot >= shape[0]) return backend::bad_index(op, slot, shape[0]);
      matrices[side] = state.row<float>(run, (slot * shape[1] + head) * shape[2]);
    }
    return matrices;
  }

  /// Whether the token updates, in place, the slot that the token before it wrote.
  bool continues(const Run& run, std::int64_t token) const {
    const std::int64_t written = slots.integer(run, token - 1, 1);
    return slots.integer(run, token, 0) == written && slots.integer(run, token, 1) == written;
  }
};

RecurrentState state_of(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  return {node.op, compiler.operand(node.inputs.back()), compiler.result(compiler.graph().results(value)[1])};
}

template <class Body>
void add_head_loop(Compiler& compiler, const Operand& out, std::int64_t head_values,
                   std::int64_t scratch_floats, Body body) {
  add_loop(
      compiler, head_values, scratch_floats,
      [=](const Run& run) { return out.entries(run) == 0 ? 0 : out.shape()[1]; }, std::move(body));
}

}  // namespace

void lower_causal_conv(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const auto convolve = compiler.machine().kernels.convolve;
  const Operand x = compiler.operand(node.inputs[0]);
  const Operand filters = compiler.operand(node.inputs[1]);
  const Operand out = compiler.result(value);
  const RecurrentState state = state_of(compiler, value);
  const std::int64_t taps = filters.shape()[0];
  const std::int64_t heads = x.shape()[1];
  const std::int64_t size = x.row_size();

  const auto scan = [=](const Run& run, std::int64_t head, float* scratch) -> Status {
    for (std::int64_t tap = 0; tap < taps; ++tap)
      filters.copy_row(run, tap * heads + head, reinterpret_cast<std::byte*>(scratch + tap * size));
    for (std::int64_t token = 0; token < out.entries(run); ++token) {
      KEEL_ASSIGN(const auto inputs, state.locate(run, token, head));
      const std::int64_t row = token * heads + head;
      if (token + kTokensAhead < out.entries(run)) {
        x.prefetch(run, row + kTokensAhead * heads);
        out.prefetch(run, row + kTokensAhead * heads);
      }
      convolve({x.floats(run, row, scratch + taps * size), scratch, taps, size, inputs[0], inputs[1],
                out.row<float>(run, row)});
    }
    return {};
  };
  add_head_loop(compiler, out, 4 * taps * size * x.shape()[0], (taps + 1) * size, scan);
}

void lower_recurrence(Compiler& compiler, Value value) {
  constexpr std::int64_t kMostTokens = 64;  // In one call of the kernel.
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable& table = compiler.machine().kernels;
  const auto update = node.op == Op::kSelectiveScan ? table.selective_scan : table.delta_rule;
  const Operand queries = compiler.operand(node.inputs[roles_in(node.op).queries]);
  const Operand keys = compiler.operand(node.inputs[1]);
  const Operand values = compiler.operand(node.inputs[roles_in(node.op).values]);
  const Operand log_decays = compiler.operand(node.inputs[3]);
  const Operand betas = compiler.operand(node.inputs[4]);
  const Operand out = compiler.result(value);
  const RecurrentState state = state_of(compiler, value);
  const std::int64_t heads = values.shape()[1];
  const std::int64_t key_heads = keys.shape()[1];
  const std::int64_t key_size = keys.row_size();
  const std::int64_t size = values.row_size();
  const std::int64_t strip_floats = key_size * kernels::kMostStripColumns;
  const std::int64_t token_floats = 2 * key_size + size;

  // The operands are copied side by side, because rows that lie a token apart compete for a few cache sets.
  const auto load = [=, order = node.attributes.head_order](const Run& run, std::int64_t token,
                                                            std::int64_t head, float* copy) {
    const std::int64_t key_row = token * key_heads + key_head_of(head, heads, key_heads, order);
    if (token + kTokensAhead < out.entries(run)) {
      values.prefetch(run, (token + kTokensAhead) * heads + head);
      out.prefetch(run, token * heads + head);
    }
    queries.copy_row(run, key_row, reinterpret_cast<std::byte*>(copy));
    keys.copy_row(run, key_row, reinterpret_cast<std::byte*>(copy + key_size));
    values.copy_row(run, token * heads + head, reinterpret_cast<std::byte*>(copy + 2 * key_size));
    return kernels::DeltaRuleToken{copy,
                                   copy + key_size,
                                   copy + 2 * key_size,
                                   std::exp(log_decays.number(run, token, head)),
                                   betas.number(run, token, head),
                                   out.row<float>(run, token * heads + head)};
  };
  const auto scan = [=, scale = node.attributes.scale](const Run& run, std::int64_t head,
                                                       float* scratch) -> Status {
    std::array<kernels::DeltaRuleToken, kMostTokens> tokens;
    for (std::int64_t token = 0; token < out.entries(run);) {
      KEEL_ASSIGN(const auto matrices, state.locate(run, token, head));
      std::int64_t count = 0;
      do {
        tokens[count] = load(run, token++, head, scratch + strip_floats + count * token_floats);
      } while (++count < kMostTokens && token < out.entries(run) && state.continues(run, token));
      update({matrices[0], matrices[1], key_size, size, tokens.data(), count, scale, scratch});
    }
    return {};
  };
  add_head_loop(compiler, out, key_size * size,
                strip_floats + std::min(kMostTokens, out.shape()[0]) * token_floats, scan);
}

}  // namespace keel::cpu
