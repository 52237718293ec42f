#include "backends/cpu/lowering.h"

namespace keel::cpu {
namespace {

using kernels::MatMulKernels;
using kernels::PanelLayout;

struct Product {
  const MatMulKernels* kernels;
  const Buffer* panels;
  std::int64_t first_panel;
  std::size_t panel_bytes;
  const Buffer* activations;
  std::int64_t rows;
  PanelCache* cache;
};

/// The units are runs of weight rows, of one product after the other.
class MatMulStep final : public Step {
 public:
  MatMulStep(std::vector<Product> products, std::vector<Operand> results, std::int64_t depth, int lanes)
      : products_(std::move(products)), results_(std::move(results)), depth_(depth), lanes_(lanes) {}

  std::int64_t units(const Run& run) const override {
    const std::int64_t tokens = results_[0].rows(run);
    std::int64_t count = 0;
    for (const Product& product : products_) count += ceil_div(product.rows, unit_rows(product, tokens));
    return tokens > 0 ? count : 0;
  }

  Status run(const Run& run, std::int64_t begin, std::int64_t end, std::byte* scratch) const override {
    const std::int64_t tokens = results_[0].rows(run);
    for (std::size_t i = 0; i < products_.size() && end > 0; ++i) {
      const Product& product = products_[i];
      const std::int64_t unit = unit_rows(product, tokens);
      const std::int64_t first = std::max<std::int64_t>(begin, 0) * unit;
      const std::int64_t last = std::min(end * unit, product.rows);
      if (first < last) {
        const kernels::MatMulWork work = {.panels = panel_of(run, product, 0),
                                          .rows = product.rows,
                                          .depth = depth_,
                                          .begin = first,
                                          .end = last,
                                          .activations = run.address(*product.activations),
                                          .tokens = tokens,
                                          .out = results_[i].row<float>(run, 0),
                                          .out_stride = product.rows,
                                          .scratch = scratch};
        if (product.cache == nullptr) {
          product.kernels->multiply(work);
        } else {
          KEEL_TRY(product.cache->multiply(0, *product.kernels, work,
                                           scratch + KernelChoice::room_offset(*product.kernels)));
        }
      }
      begin -= ceil_div(product.rows, unit);
      end -= ceil_div(product.rows, unit);
    }
    return {};
  }

  bool streams_weights() const override { return true; }

  bool fetch_weights(const Run& run, std::int64_t unit, std::size_t turn) const override {
    const std::int64_t tokens = results_[0].rows(run);
    for (const Product& product : products_) {
      const std::int64_t rows = unit_rows(product, tokens);
      if (unit * rows < product.rows)
        return fetch_streams(run, product, unit * rows, product.kernels->streams(tokens), turn);
      unit -= ceil_div(product.rows, rows);
    }
    return false;
  }

 private:
  const std::byte* panel_of(const Run& run, const Product& product, std::int64_t row) const {
    return run.address(*product.panels) +
           static_cast<std::size_t>(product.first_panel + row / lanes_) * product.panel_bytes;
  }

  bool fetch_streams(const Run& run, const Product& product, std::int64_t begin, std::int64_t streams,
                     std::size_t turn) const {
    constexpr std::size_t kTurnBytes = 512;
    constexpr std::size_t kMostBytes = std::size_t{128} << 10;  // Well within any L2.
    const std::int64_t share = ceil_div(product.rows, streams * lanes_) * lanes_;
    const std::size_t done = turn * kTurnBytes;
    for (std::int64_t row = begin / streams; row < product.rows; row += share) {
      const std::span rest(panel_of(run, product, row), panel_of(run, product, product.rows));
      if (rest.size() < done + kTurnBytes) return false;
      for (std::size_t at = done; at < done + kTurnBytes; at += 64) __builtin_prefetch(&rest[at], 0, 2);
    }
    return done * static_cast<std::size_t>(streams) < kMostBytes;
  }

  std::int64_t unit_rows(const Product& product, std::int64_t tokens) const {
    const std::int64_t step =
        tokens == 1 ? std::int64_t{product.kernels->streams(1)} * lanes_ : product.kernels->rows_per_tile;
    return round_up(ceil_div(kUnitValues, depth_), step);
  }

  std::vector<Product> products_;
  std::vector<Operand> results_;
  std::int64_t depth_;
  int lanes_;
};

/// Gives each product its activations. Those that round alike share them.
void add_preparation(Compiler& compiler, const RowSource& x, std::span<const KernelChoice> choices,
                     std::vector<Product>& products) {
  using Prepare = decltype(MatMulKernels::prepare);
  std::map<Prepare, const Buffer*> by_usual_rounding;
  std::vector<std::pair<Prepare, const Buffer*>> prepared;
  const auto bytes_for = [&](const MatMulKernels* kernels) {
    return kernels->prepared_bytes(x.rows.row_size(), x.rows.shape().row_count());
  };
  for (std::size_t i = 0; i < products.size(); ++i) {
    const Buffer*& buffer = by_usual_rounding[choices[i].usual->prepare];
    if (buffer == nullptr) {
      buffer = &compiler.temporary(std::max(bytes_for(choices[i].usual), bytes_for(choices[i].in_floats)));
      prepared.emplace_back(choices[i].chosen->prepare, buffer);
    }
    products[i].activations = buffer;
  }
  add_row_loop(compiler, x.rows, 1 + x.scratch_rows, [=](const Run& run, std::int64_t row, float* scratch) {
    const std::int64_t depth = x.rows.row_size();
    const float* values = x.compute(run, row, scratch + depth, scratch);
    for (const auto& [prepare, buffer] : prepared)
      prepare(values, depth, row, x.rows.rows(run), run.address(*buffer));
  });
}

RowSource stored_rows(Compiler& compiler, Value value) {
  const Operand x = compiler.operand(value);
  return {x, 0, [=](const Run& run, std::int64_t row, float* /*scratch*/, float* out) {
            return x.floats(run, row, out);
          }};
}

}  // namespace

const Buffer& add_packing(Compiler& compiler, Value weight, const PanelLayout& layout) {
  const Operand source = compiler.operand(weight);
  const std::int64_t rows = source.shape()[source.shape().rank() - 2];
  const std::int64_t per_matrix = ceil_div(rows, layout.lanes());
  const std::int64_t count = source.shape().row_count() / rows * per_matrix;
  const Buffer* panels = &compiler.temporary(static_cast<std::size_t>(count) * layout.panel_bytes());
  const std::int64_t panel_values = layout.lanes() * source.row_size();
  add_loop(
      compiler, panel_values, panel_values, [=](const Run& /*run*/) { return count; },
      [=](const Run& run, std::int64_t panel, float* scratch) {
        auto* canonical = reinterpret_cast<std::byte*>(scratch);
        const std::int64_t first = panel % per_matrix * layout.lanes();
        const auto height = static_cast<int>(std::min<std::int64_t>(layout.lanes(), rows - first));
        for (int r = 0; r < height; ++r)
          source.copy_row(run, panel / per_matrix * rows + first + r,
                          canonical + static_cast<std::size_t>(r) * layout.row_bytes());
        layout.pack(canonical, height,
                    run.address(*panels) + static_cast<std::size_t>(panel) * layout.panel_bytes());
      });
  return *panels;
}

std::vector<KernelChoice> choose_kernels(const Compiler& compiler, std::span<const Value> values) {
  const Graph& graph = compiler.graph();
  const kernels::KernelTable& table = compiler.machine().kernels;
  std::vector<KernelChoice> choices;
  bool needs_floats = false;
  for (const Value value : values) {
    const Value weight = graph[value].inputs[1];
    const DType dtype = graph[weight].type.dtype;
    const MatMulKernels& usual = table.matmul(dtype);
    choices.push_back({&usual, usual.is_fixed_point ? &table.float_matmul(dtype) : &usual, &usual});
    const std::optional<Arranged> panels = compiler.arranged(weight, Arrangement::kPanels);
    auto* storage = panels ? static_cast<ArrangedStorage*>(panels->storage->storage) : nullptr;
    needs_floats =
        needs_floats || (usual.is_fixed_point && (storage == nullptr || !storage->balance().is_balanced()));
  }
  for (KernelChoice& choice : choices) choice.chosen = needs_floats ? choice.in_floats : choice.usual;
  return choices;
}

void lower_matmuls(Compiler& compiler, std::span<const Value> values, RowChain x_chain) {
  const Graph& graph = compiler.graph();
  const kernels::KernelTable& table = compiler.machine().kernels;
  const Value x = graph[values[0]].inputs[0];
  const std::int64_t depth = graph[x].type.shape.row_size();

  const std::vector<KernelChoice> choices = choose_kernels(compiler, values);
  std::vector<Product> products;
  std::vector<PanelCache*> caches;
  std::size_t scratch_bytes = 0;
  for (const Value value : values) {
    const Value weight = graph[value].inputs[1];
    const TensorType& type = graph[weight].type;
    const PanelLayout layout(type.dtype, depth, table.lanes);
    std::optional<Arranged> panels = compiler.arranged(weight, Arrangement::kPanels);
    if (!panels || panels->first_entry % table.lanes != 0)
      panels = {&add_packing(compiler, weight, layout), 0};
    scratch_bytes = std::max(scratch_bytes, choices[products.size()].scratch_bytes(layout));
    if (panels->cache != nullptr) caches.push_back(panels->cache);
    products.push_back({choices[products.size()].chosen, panels->storage, panels->first_entry / table.lanes,
                        layout.panel_bytes(), nullptr, type.shape[0], panels->cache});
  }
  const RowSource source = x_chain.empty() ? stored_rows(compiler, x) : computed_rows(compiler, x_chain);
  add_preparation(compiler, source, choices, products);

  compiler.begin(values[0]);
  if (!caches.empty()) {
    add_single(compiler, source.rows, [=](const Run& /*run*/) {
      for (PanelCache* cache : caches) {
        cache->begin(1);
        cache->want(0, 1);
        cache->assign();
      }
    });
  }
  std::vector<Operand> results;
  for (std::size_t i = 0; i < values.size(); ++i) {
    compiler.use(*products[i].panels);
    compiler.use(*products[i].activations);
    results.push_back(compiler.result(values[i]));
  }
  compiler.add(std::make_unique<MatMulStep>(std::move(products), std::move(results), depth, table.lanes),
               scratch_bytes);
  add_finishing(compiler, source.rows, std::move(caches));
}

void add_finishing(Compiler& compiler, const Operand& rows, std::vector<PanelCache*> caches) {
  if (caches.empty()) return;
  add_single(compiler, rows, [caches = std::move(caches)](const Run& /*run*/) {
    for (PanelCache* cache : caches) cache->finish();
  });
}

}  // namespace keel::cpu
