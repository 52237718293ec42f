// A use is one token's choice of one expert. The uses are sorted by expert, so that each matrix is read once,
// by the kernels of an ordinary matmul, and the results are then put back in order.

#include <numeric>

#include "backends/cpu/lowering.h"
#include "device/index_errors.h"

namespace keel::cpu {
namespace {

/// The uses of one expert.
struct Batch {
  std::int64_t expert;
  std::int64_t first;  ///< Among the sorted uses.
  std::int64_t count;
  std::size_t activations;  ///< Where they start in their buffer.
};

struct Seat {
  std::int64_t batch;
  std::int64_t position;
};

struct Experts {
  const kernels::MatMulKernels* kernels;
  Operand choices;
  std::int64_t count;
  std::int64_t rows;
  std::int64_t depth;
  const Buffer* batches;  ///< Those with uses come first.
  const Buffer* seats;    ///< Of each use.

  std::int64_t uses(const Run& run) const { return choices.entries(run) * choices.row_size(); }
  std::int64_t choice(const Run& run, std::int64_t use) const {
    return choices.integer(run, use / choices.row_size(), use % choices.row_size());
  }
  const Seat& seat(const Run& run, std::int64_t use) const { return run.address<Seat>(*seats)[use]; }
  const Batch& batch(const Run& run, std::int64_t number) const {
    return run.address<Batch>(*batches)[number];
  }
  std::size_t batch_bytes(std::int64_t tokens) const {
    return round_up(kernels->prepared_bytes(depth, tokens), 64);
  }

  /// A bad choice counts as expert 0, so that the later steps are safe.
  Status sort(const Run& run, std::int64_t* batch_of_expert) const {
    Status outcome;
    auto* all = run.address<Batch>(*batches);
    std::fill_n(all, count, Batch{});
    std::fill_n(batch_of_expert, count, -1);
    std::int64_t used = 0;
    for (std::int64_t use = 0; use < uses(run); ++use) {
      std::int64_t expert = choice(run, use);
      if (expert < 0 || expert >= count) {
        if (outcome.ok()) outcome = backend::bad_index(Op::kExpertMatMul, expert, count);
        expert = 0;
      }
      std::int64_t& number = batch_of_expert[expert];
      if (number < 0) number = used++;
      all[number].expert = expert;
      run.address<Seat>(*seats)[use] = {number, all[number].count++};
    }
    for (std::int64_t i = 1; i < used; ++i) {
      all[i].first = all[i - 1].first + all[i - 1].count;
      all[i].activations = all[i - 1].activations + batch_bytes(all[i - 1].count);
    }
    return outcome;
  }
};

/// The buffers of the steps after the sorting.
struct ExpertBuffers {
  const Buffer* panels;
  std::size_t first_byte;
  std::size_t matrix_bytes;
  const Buffer* activations;
  const Buffer* sorted;
};

void add_expert_products(Compiler& compiler, const Experts& experts, const ExpertBuffers& at) {
  const kernels::MatMulKernels& matmul = *experts.kernels;
  const std::int64_t step = std::lcm(matmul.streams * compiler.machine().kernels.lanes, matmul.rows_per_tile);
  const std::int64_t unit = round_up(ceil_div(4 * Step::kUnitValues, experts.depth), step);
  const std::int64_t units = ceil_div(experts.rows, unit);
  for (const Buffer* buffer : {experts.batches, at.panels, at.activations, at.sorted}) compiler.use(*buffer);
  add_loop(
      compiler, Step::kUnitValues, static_cast<std::int64_t>(ceil_div(matmul.scratch_bytes, sizeof(float))),
      [=](const Run& run) { return std::min(experts.count, experts.uses(run)) * units; },
      [=](const Run& run, std::int64_t item, float* scratch) {
        const Batch& batch = experts.batch(run, item / units);
        if (batch.count == 0) return;
        experts.kernels->multiply(
            {.panels = run.address(*at.panels) + at.first_byte + batch.expert * at.matrix_bytes,
             .rows = experts.rows,
             .depth = experts.depth,
             .begin = item % units * unit,
             .end = std::min((item % units + 1) * unit, experts.rows),
             .activations = run.address(*at.activations) + batch.activations,
             .tokens = batch.count,
             .out = run.address<float>(*at.sorted) + batch.first * experts.rows,
             .scratch = reinterpret_cast<std::byte*>(scratch)});
      });
}

}  // namespace

void lower_expert_matmul(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const TensorType& type = compiler.graph()[node.inputs[1]].type;
  const kernels::KernelTable& table = compiler.machine().kernels;
  const kernels::PanelLayout layout(type.dtype, type.shape[2], table.lanes);
  const std::optional<Arranged> stored = compiler.arranged(node.inputs[1], Arrangement::kPanels);
  ExpertBuffers at{stored ? stored->storage : &add_packing(compiler, node.inputs[1], layout)};
  at.matrix_bytes = ceil_div(type.shape[1], table.lanes) * layout.panel_bytes();
  at.first_byte = stored ? stored->first_entry * at.matrix_bytes : 0;

  const std::int64_t most_uses = node.type.shape.row_count();
  const Experts experts{&table.matmul(type.dtype),
                        compiler.operand(node.inputs[2]),
                        type.shape[0],
                        type.shape[1],
                        type.shape[2],
                        &compiler.temporary(sizeof(Batch) * type.shape[0]),
                        &compiler.temporary(sizeof(Seat) * most_uses)};
  add_loop(
      compiler, Step::kUnitValues, 2 * experts.count, [](const Run& /*run*/) { return 1; },
      [=](const Run& run, std::int64_t /*item*/, float* scratch) {
        return experts.sort(run, reinterpret_cast<std::int64_t*>(scratch));
      });

  const auto uses = [=](const Run& run) { return experts.uses(run); };
  const Operand x = compiler.operand(node.inputs[0]);
  at.activations = &compiler.temporary(experts.batch_bytes(most_uses) +
                                       std::min(experts.count, most_uses) * (experts.batch_bytes(0) + 64));
  for (const Buffer* buffer : {experts.batches, experts.seats}) compiler.use(*buffer);
  add_loop(
      compiler, experts.depth, experts.depth, uses, [=](const Run& run, std::int64_t use, float* scratch) {
        const Seat& seat = experts.seat(run, use);
        const Batch& batch = experts.batch(run, seat.batch);
        const float* row = x.floats(run, x.shape()[1] == 1 ? use / experts.choices.row_size() : use, scratch);
        experts.kernels->prepare(row, experts.depth, seat.position, batch.count,
                                 run.address(*at.activations) + batch.activations);
      });

  at.sorted = &compiler.temporary(node.type.bytes());
  add_expert_products(compiler, experts, at);

  const Operand out = compiler.result(value);
  for (const Buffer* buffer : {experts.batches, experts.seats, at.sorted}) compiler.use(*buffer);
  add_loop(compiler, experts.rows, 0, uses, [=](const Run& run, std::int64_t use, float* /*scratch*/) {
    const Seat& seat = experts.seat(run, use);
    const std::int64_t sorted_row = experts.batch(run, seat.batch).first + seat.position;
    std::copy_n(run.address<float>(*at.sorted) + sorted_row * experts.rows, experts.rows,
                out.row<float>(run, use));
  });
}

}  // namespace keel::cpu
