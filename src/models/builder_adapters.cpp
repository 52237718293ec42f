// How ModelBuilder applies LoRA adapters. All that change one matrix are joined along their ranks, so they
// take two more products. Between those, each token's values are multiplied by its own scales.

#include <cmath>

#include "base/checked.h"
#include "base/errors.h"
#include "base/strings.h"
#include "formats/assembled.h"
#include "models/builder.h"
#include "models/variants.h"

namespace keel::models {
namespace {

using formats::TensorInfo;

/// Joins tensors along one axis, whose size in the result may leave room for zeros.
Result<TensorInfo> join_ranks(const std::string& name, std::vector<TensorInfo> parts, int axis,
                              std::int64_t size) {
  Shape shape = parts.front().shape;
  shape[axis] = size;
  const std::int64_t inner = axis == shape.rank() - 1 ? 1 : shape.row_size();
  return formats::generated(name, shape, [=, parts = std::move(parts)](std::span<float> joined) -> Status {
    std::int64_t start = 0;
    for (const TensorInfo& part : parts) {
      KEEL_ASSIGN(const std::vector<float> values, formats::read_floats(part));
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
        return error(StatusCode::kBadData, "an adapter holds NaN or infinity in {}. Download it again.",
                     name);
      const std::int64_t run = part.shape[axis] * inner;
      for (std::int64_t i = 0; i * run < std::ssize(values); ++i)
        std::copy_n(&values[i * run], run, &joined[i * size * inner + start]);
      start += run;
    }
    return {};
  });
}

}  // namespace

ModelBuilder::JoinedAdapters ModelBuilder::join_adapters(const std::string& matrix, const Shape& whole) {
  const bool is_table = matrix == "token_embd.weight";
  const int last = whole.rank() - 1;
  const int a_axis = is_table ? last : last - 1;
  std::vector<TensorInfo> as;
  std::vector<TensorInfo> bs;
  std::vector<std::int64_t> ranks;
  std::int64_t total = 0;
  for (const Adapter& adapter : adapters_) {
    const auto found = adapter.changes.find(matrix);
    ranks.push_back(found == adapter.changes.end() ? 0 : found->second.b.shape.row_size());
    if (found == adapter.changes.end()) continue;
    Shape a = whole;
    Shape b = is_table ? Shape{whole[1], 0} : whole;
    a[a_axis] = b[last] = ranks.back();
    if (found->second.a.shape != a || found->second.b.shape != b) {
      fail(error(kInvalid,
                 "the adapter {} has the shapes {} and {} for {}, which is {}. Give the model that it was "
                 "trained on.",
                 adapter.path, to_string(found->second.a.shape), to_string(found->second.b.shape), matrix,
                 to_string(whole)));
      return {};
    }
    as.push_back(found->second.a);
    bs.push_back(found->second.b);
    total += ranks.back();
  }
  if (as.empty()) return {};
  adapted_.insert(matrix);
  constexpr std::int64_t kPanelRows = 16;  // The CPU lays experts out only if each has whole panels.
  if (whole.rank() == 3) total = round_up(total, kPanelRows);
  return {derived_weight(join_ranks(matrix + ".lora_a", std::move(as), a_axis, total)),
          derived_weight(join_ranks(matrix + ".lora_b", std::move(bs), last, total)), std::move(ranks)};
}

Value ModelBuilder::scale_ranks(Value reduced, std::span<const std::int64_t> ranks) {
  const Shape whole = shape(reduced);
  std::vector<std::pair<std::int64_t, float>> runs;
  std::string name = fmt::format("adapter scales of rank {}:", whole.rank());
  for (const std::int64_t rank : ranks) {
    runs.emplace_back(rank, adapters_[runs.size()].scale);
    name += fmt::format(" {}", rank);
  }
  const std::int64_t width = whole.row_size();
  const auto fill = [=, is_narrow = static_cast<bool>(output_rows_)](const BatchView& batch,
                                                                     std::byte* rows) {
    for (std::int64_t row = 0; row < batch.live[is_narrow ? Dimension::kOutputs : Dimension::kTokens];
         ++row) {
      const std::int64_t token = is_narrow ? batch.inputs[Input::kOutputRows][row] : row;
      AdapterMix mix;
      std::copy_n(batch.inputs[Input::kAdapters] + token * std::ssize(mix.words), mix.words.size(),
                  mix.words.begin());
      float* out = reinterpret_cast<float*>(rows) + row * width;
      for (std::size_t i = 0; i < runs.size(); ++i)
        out = std::fill_n(out, runs[i].first, mix.scale_of(i, runs[i].second));
    }
    return Status();
  };
  const Shape row = whole.rank() == 3 ? Shape{1, width} : Shape{width};
  return graph_.mul(reduced, computed_input(fmt::format("{} in {}", name, width), {DType::kF32, row}, fill));
}

Value ModelBuilder::adapt(const Product& product, Value x, Value result) {
  const JoinedAdapters joined = join_adapters(full(product.name + ".weight"), shape(product.weight));
  if (!joined.a || !joined.b || !result) return result;
  const Value reduced = scale_ranks(raw_product(product, x, joined.a), joined.ranks);
  return graph_.add(result, raw_product(product, reduced, joined.b));
}

Value ModelBuilder::adapt_embedding(Value table, Value tokens, Value rows) {
  if (!table) return rows;
  const JoinedAdapters joined = join_adapters("token_embd.weight", shape(table));
  if (!joined.a || !joined.b || !rows) return rows;
  return graph_.add(rows,
                    graph_.matmul(scale_ranks(graph_.gather_rows(joined.a, tokens), joined.ranks), joined.b));
}

Status ModelBuilder::check_all_adapted() const {
  for (const Adapter& adapter : adapters_) {
    for (const auto& [matrix, change] : adapter.changes) {
      if (adapted_.contains(matrix) || is_skipped(spec_, matrix)) continue;
      return error(StatusCode::kUnsupported, "the adapter {} changes {}, which this model {}.", adapter.path,
                   printable(matrix),
                   file_.find(matrix) == nullptr && !matrix.ends_with("attn_kv_b.weight")
                       ? "does not have. Give the model that it was trained on"
                       : "uses in a way that takes no adapter. Merge the adapter into it");
    }
  }
  return {};
}

}  // namespace keel::models
