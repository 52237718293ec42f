// A use is one token's choice of one expert. The uses are sorted by expert, so that each matrix is read once,
// by the kernels of an ordinary matmul, and the results are then put back in order. In a head_matmul, every
// token uses every matrix once.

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
  std::int64_t last_use;
};

struct SortedPlace {
  std::int64_t batch;
  std::int64_t position;
};

struct Routes {
  Operand x;
  std::optional<Operand> choices;  ///< A head_matmul has none.
  std::int64_t used;               ///< By each token.
  std::int64_t experts;
  const Buffer* batches;  ///< Those with uses come first.
  const Buffer* places;   ///< Of each use.

  std::int64_t uses(const Run& run) const { return x.entries(run) * used; }
  const SortedPlace& place(const Run& run, std::int64_t use) const {
    return run.address<SortedPlace>(*places)[use];
  }
  const Batch& batch(const Run& run, std::int64_t number) const {
    return run.address<Batch>(*batches)[number];
  }

  /// A bad choice counts as expert 0, so that the later steps are safe.
  Status sort(const Run& run, std::int64_t* batch_of_expert) const {
    Status outcome;
    auto* all = run.address<Batch>(*batches);
    std::fill_n(all, experts, Batch{});
    std::fill_n(batch_of_expert, experts, -1);
    std::int64_t batch_count = 0;
    for (std::int64_t use = 0, count = uses(run); use < count; ++use) {
      std::int64_t expert = choices ? choices->integer(run, use / used, use % used) : use % used;
      if (expert < 0 || expert >= experts) {
        if (outcome.ok()) outcome = backend::bad_index(Op::kExpertMatMul, expert, experts);
        expert = 0;
      }
      std::int64_t& number = batch_of_expert[expert];
      if (number < 0) number = batch_count++;
      all[number].expert = expert;
      all[number].last_use = use;
      run.address<SortedPlace>(*places)[use] = {number, all[number].count++};
    }
    for (std::int64_t i = 1; i < batch_count; ++i) all[i].first = all[i - 1].first + all[i - 1].count;
    return outcome;
  }
};

/// The rounded activations of all batches, each of which starts on a cache line.
struct Activations {
  const kernels::MatMulKernels* kernels;
  std::int64_t depth;
  const Buffer* buffer = nullptr;

  std::size_t offset(std::int64_t batches_before, std::int64_t uses_before) const {
    return round_up(kernels->prepared_bytes(depth, uses_before) - kernels->prepared_bytes(depth, 0), 64) +
           static_cast<std::size_t>(batches_before) * (round_up(kernels->prepared_bytes(depth, 0), 64) + 64);
  }
  std::byte* of(const Run& run, const Routes& routes, std::int64_t batch) const {
    return run.address(*buffer) + offset(batch, routes.batch(run, batch).first);
  }
};

struct ExpertProduct {
  Activations activations;
  const Buffer* panels;
  std::size_t first_byte;
  std::size_t matrix_bytes;
  std::int64_t rows;
  std::int64_t unit_rows;
  PanelCache* cache;
  std::size_t scratch_bytes;
  const Buffer* sorted;  ///< The results of the batches that have several uses.

  std::int64_t units() const { return ceil_div(rows, unit_rows); }
};

/// The units are runs of weight rows: of each product in turn, for one batch after the other.
class ExpertStep final : public Step {
 public:
  ExpertStep(const Routes& routes, std::vector<ExpertProduct> products, std::vector<Operand> results)
      : routes_(routes), products_(std::move(products)), results_(std::move(results)) {
    for (const ExpertProduct& product : products_) units_of_a_batch_ += product.units();
  }

  std::int64_t units(const Run& run) const override {
    return std::min(routes_.experts, routes_.uses(run)) * units_of_a_batch_;
  }

  Status run(const Run& run, std::int64_t begin, std::int64_t end, std::byte* scratch) const override {
    for (std::int64_t number = begin / units_of_a_batch_, at = number * units_of_a_batch_; at < end;
         ++number) {
      const Batch& batch = routes_.batch(run, number);
      if (batch.count == 0) break;
      for (std::size_t i = 0; i < products_.size(); at += products_[i++].units()) {
        const ExpertProduct& product = products_[i];
        const std::int64_t first = std::max<std::int64_t>(begin - at, 0) * product.unit_rows;
        const std::int64_t last = std::min((end - at) * product.unit_rows, product.rows);
        if (first >= last) continue;
        const kernels::MatMulKernels& kernels = *product.activations.kernels;
        kernels::MatMulWork work = {
            .rows = product.rows,
            .depth = product.activations.depth,
            .begin = first,
            .end = last,
            .activations = product.activations.of(run, routes_, number),
            .tokens = batch.count,
            .out = batch.count == 1 ? results_[i].row<float>(run, batch.last_use)
                                    : run.address<float>(*product.sorted) + batch.first * product.rows,
            .out_stride = product.rows,
            .scratch = scratch};
        if (product.cache == nullptr) {
          work.panels =
              run.address(*product.panels) + product.first_byte + batch.expert * product.matrix_bytes;
          kernels.multiply(work);
        } else {
          KEEL_TRY(product.cache->multiply(batch.expert, kernels, work,
                                           scratch + KernelChoice::room_offset(kernels)));
        }
      }
    }
    return {};
  }

 private:
  Routes routes_;
  std::vector<ExpertProduct> products_;
  std::vector<Operand> results_;
  std::int64_t units_of_a_batch_ = 0;
};

Routes add_sorting(Compiler& compiler, const Node& node) {
  const std::int64_t experts = compiler.graph()[node.inputs[1]].type.shape[0];
  const Routes routes{
      compiler.operand(node.inputs[0]),
      node.op == Op::kExpertMatMul ? std::optional(compiler.operand(node.inputs[2])) : std::nullopt,
      node.type.shape[1],
      experts,
      &compiler.temporary(sizeof(Batch) * experts),
      &compiler.temporary(sizeof(SortedPlace) * node.type.shape.row_count())};
  add_loop(
      compiler, Step::kUnitValues, 2 * experts, [](const Run& /*run*/) { return 1; },
      [=](const Run& run, std::int64_t /*item*/, float* scratch) {
        return routes.sort(run, reinterpret_cast<std::int64_t*>(scratch));
      });
  return routes;
}

const Buffer* add_rounding(Compiler& compiler, const Node& node, const Routes& routes,
                           const KernelChoice& choice, Activations activations) {
  const Operand x = compiler.operand(node.inputs[0]);
  const std::int64_t most_uses = node.type.shape.row_count();
  const auto bytes_for = [&](const kernels::MatMulKernels* kernels) {
    return Activations{kernels, activations.depth}.offset(std::min(routes.experts, most_uses), most_uses);
  };
  activations.buffer = &compiler.temporary(std::max(bytes_for(choice.usual), bytes_for(choice.in_floats)));
  for (const Buffer* buffer : {routes.batches, routes.places}) compiler.use(*buffer);
  add_loop(
      compiler, activations.depth, activations.depth, [=](const Run& run) { return routes.uses(run); },
      [=](const Run& run, std::int64_t use, float* scratch) {
        const SortedPlace& place = routes.place(run, use);
        const float* row = x.floats(run, x.shape()[1] == 1 ? use / routes.used : use, scratch);
        activations.kernels->prepare(row, activations.depth, place.position,
                                     routes.batch(run, place.batch).count,
                                     activations.of(run, routes, place.batch));
      });
  return activations.buffer;
}

ExpertProduct plan_product(Compiler& compiler, const Node& node, const KernelChoice& choice) {
  const kernels::MatMulKernels& matmul = *choice.chosen;
  const TensorType& type = compiler.graph()[node.inputs[1]].type;
  const kernels::KernelTable& table = compiler.machine().kernels;
  const kernels::PanelLayout layout(type.dtype, type.shape[2], table.lanes);
  const std::optional<Arranged> stored = compiler.arranged(node.inputs[1], Arrangement::kPanels);
  const std::size_t matrix_bytes = ceil_div(type.shape[1], table.lanes) * layout.panel_bytes();
  const std::int64_t step = std::lcm(matmul.streams(1) * table.lanes, matmul.rows_per_tile);
  return {.activations = {&matmul, type.shape[2]},
          .panels = stored ? stored->storage : &add_packing(compiler, node.inputs[1], layout),
          .first_byte = stored ? stored->first_entry * matrix_bytes : 0,
          .matrix_bytes = matrix_bytes,
          .rows = type.shape[1],
          .unit_rows = round_up(ceil_div(4 * Step::kUnitValues, type.shape[2]), step),
          .cache = stored ? stored->cache : nullptr,
          .scratch_bytes = choice.scratch_bytes(layout)};
}

/// Begins the turns of the products' caches, and returns those.
std::vector<PanelCache*> add_wanting(Compiler& compiler, const Routes& routes,
                                     std::span<const ExpertProduct> products) {
  std::vector<PanelCache*> caches;
  for (const ExpertProduct& product : products) {
    if (product.cache != nullptr) caches.push_back(product.cache);
  }
  if (caches.empty()) return caches;
  compiler.use(*routes.batches);
  add_single(compiler, routes.x, [=](const Run& run) {
    for (PanelCache* cache : caches) {
      cache->begin(routes.x.entries(run));
      for (std::int64_t number = 0; number < routes.experts && routes.batch(run, number).count > 0; ++number)
        cache->want(routes.batch(run, number).expert, routes.batch(run, number).count);
      cache->assign();
    }
  });
  return caches;
}

void add_unsorting(Compiler& compiler, Value value, const Routes& routes, const ExpertProduct& product) {
  const Operand out = compiler.result(value);
  for (const Buffer* buffer : {routes.batches, routes.places, product.sorted}) compiler.use(*buffer);
  add_loop(
      compiler, product.rows, 0, [=](const Run& run) { return routes.uses(run); },
      [=](const Run& run, std::int64_t use, float* /*scratch*/) {
        const SortedPlace& place = routes.place(run, use);
        const Batch& batch = routes.batch(run, place.batch);
        if (batch.count == 1) return;
        std::copy_n(run.address<float>(*product.sorted) + (batch.first + place.position) * product.rows,
                    product.rows, out.row<float>(run, use));
      });
}

}  // namespace

void lower_expert_matmuls(Compiler& compiler, std::span<const Value> values) {
  const Graph& graph = compiler.graph();
  const std::vector<KernelChoice> choices = choose_kernels(compiler, values);
  std::vector<ExpertProduct> products;
  products.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    products.push_back(plan_product(compiler, graph[values[i]], choices[i]));
  const Routes routes = add_sorting(compiler, graph[values[0]]);
  std::map<decltype(kernels::MatMulKernels::prepare), const Buffer*> rounded;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Activations& activations = products[i].activations;
    const Buffer*& shared = rounded[choices[i].usual->prepare];
    if (shared == nullptr) shared = add_rounding(compiler, graph[values[0]], routes, choices[i], activations);
    activations.buffer = shared;
  }

  std::vector<PanelCache*> caches = add_wanting(compiler, routes, products);
  std::vector<Operand> results;
  std::size_t scratch_bytes = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    ExpertProduct& product = products[i];
    product.sorted = &compiler.temporary(graph[values[i]].type.bytes());
    for (const Buffer* buffer : {routes.batches, product.panels, product.activations.buffer})
      compiler.use(*buffer);
    results.push_back(compiler.result(values[i]));
    scratch_bytes = std::max(scratch_bytes, product.scratch_bytes);
  }
  compiler.add(std::make_unique<ExpertStep>(routes, products, std::move(results)), scratch_bytes);
  add_finishing(compiler, routes.x, std::move(caches));
  for (std::size_t i = 0; i < values.size(); ++i) add_unsorting(compiler, values[i], routes, products[i]);
}

}  // namespace keel::cpu
