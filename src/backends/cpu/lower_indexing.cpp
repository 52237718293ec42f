#include "backends/cpu/lowering.h"
#include "device/index_errors.h"
#include "kernels/cpu/panel_layout.h"
#include "tensor/codecs.h"

namespace keel::cpu {
namespace {

/// `entries(run)` is the table's live length, and `fetch(run, row, scratch, out)` decodes one of its rows.
template <class Entries, class Fetch>
void add_gather(Compiler& compiler, Value value, Entries entries, Fetch fetch) {
  const Operand indices = compiler.operand(compiler.graph()[value].inputs[1]);
  const Operand out = compiler.result(value);
  add_row_loop(compiler, out, 1, [=](const Run& run, std::int64_t row, float* scratch) -> Status {
    const std::int64_t per_entry = out.rows_per_entry();
    const std::int64_t index = indices.integer(run, row / per_entry);
    if (index < 0 || index >= entries(run)) return backend::bad_index(Op::kGatherRows, index, entries(run));
    return fetch(run, index * per_entry + row % per_entry, scratch, out.row<float>(run, row));
  });
}

/// `store(run, entry, row within it, values, scratch)` writes one row of the state.
///
/// The threads divide the destination, not the source. So the last of two equal indices wins, and two
/// threads do not write neighbouring slots, which share cache lines.
template <class Store>
void add_scatter(Compiler& compiler, const Node& node, Store store) {
  constexpr std::int64_t kNeighbours = 32;
  const Operand indices = compiler.operand(node.inputs[1]);
  const Operand rows = compiler.operand(node.inputs[2]);
  const std::int64_t entries = node.type.shape[0];
  const std::int64_t threads = compiler.machine().threads;
  const auto shares = [=](const Run& run) {
    return std::min(threads, ceil_div(rows.rows(run) * rows.row_size(), Step::kUnitValues));
  };
  add_loop(compiler, Step::kUnitValues, 2 * rows.row_size(), shares,
           [=](const Run& run, std::int64_t share, float* scratch) -> Status {
             const std::int64_t share_count = shares(run);
             const std::int64_t per_entry = rows.rows_per_entry();
             for (std::int64_t i = 0; i < rows.entries(run); ++i) {
               const std::int64_t index = indices.integer(run, i);
               if (index < 0 || index >= entries) return backend::bad_index(Op::kScatterRows, index, entries);
               if (index / kNeighbours % share_count != share) continue;
               for (std::int64_t r = 0; r < per_entry; ++r) {
                 store(run, index, r, rows.floats(run, i * per_entry + r, scratch),
                       scratch + rows.row_size());
               }
             }
             return {};
           });
}

}  // namespace

void lower_gather(Compiler& compiler, Value value) {
  const Value source = compiler.graph()[value].inputs[0];
  const Node& node = compiler.graph()[source];
  const TensorType type = node.type;
  const std::optional<Arranged> panels = compiler.arranged(source, Arrangement::kPanels);
  if (panels && !node.extent && type.shape.rank() == 2) {
    const kernels::PanelLayout layout(type.dtype, type.shape.row_size(), compiler.machine().kernels.lanes);
    const auto entries = [rows = type.shape[0]](const Run& /*run*/) { return rows; };
    return add_gather(
        compiler, value, entries,
        [=, at = *panels](const Run& run, std::int64_t row, float* scratch, float* out) -> Status {
          row += at.first_entry;
          auto* canonical = reinterpret_cast<std::byte*>(scratch);
          if (at.cache != nullptr) {
            KEEL_TRY(at.cache->read(row * layout.row_bytes(), {canonical, layout.row_bytes()}));
          } else {
            const std::byte* panel = run.address(*at.storage) +
                                     static_cast<std::size_t>(row / layout.lanes()) * layout.panel_bytes();
            layout.unpack_row(panel, static_cast<int>(row % layout.lanes()), canonical);
          }
          dequantize(type.dtype, canonical, {out, static_cast<std::size_t>(type.shape.row_size())});
          return {};
        });
  }
  const Operand table = compiler.operand(source);
  const auto entries = [=](const Run& run) { return table.entries(run); };
  add_gather(compiler, value, entries, [=](const Run& run, std::int64_t row, float* /*scratch*/, float* out) {
    const float* values = table.floats(run, row, out);
    if (values != out) std::copy_n(values, table.row_size(), out);
    return Status();
  });
}

void lower_scatter(Compiler& compiler, Value value) {
  const Node& node = compiler.graph()[value];
  const kernels::KernelTable* table = &compiler.machine().kernels;
  for (const Arrangement kind : {Arrangement::kKeys, Arrangement::kValues}) {
    const std::optional<Arranged> cache = compiler.arranged(value, kind);
    if (!cache) continue;
    const CacheLayout layout(kind, node.type, table->lanes);
    return add_scatter(
        compiler, node,
        [=, storage = cache->storage, size = static_cast<std::size_t>(node.type.shape[2])](
            const Run& run, std::int64_t slot, std::int64_t group, const float* head, float* scratch) {
          auto* rounded = reinterpret_cast<std::byte*>(scratch);
          round_row(layout.segment().dtype(), {head, size}, rounded, *table);
          layout.store_head(run.address(*storage), slot, group, rounded);
        });
  }
  const Operand state = compiler.result(value);
  add_scatter(
      compiler, node,
      [=](const Run& run, std::int64_t entry, std::int64_t row, const float* values, float* /*scratch*/) {
        state.set_row(run, entry * state.rows_per_entry() + row, values, *table);
      });
}

}  // namespace keel::cpu
