#include "placement/weight_slices.h"

#include "exec/window.h"

namespace keel::engine {

const plan::Slice* WeightSlices::find(const Node& weight) const {
  for (const plan::RankPlan& rank : ranks_) {
    const std::map<std::string, plan::Slice>& slices = rank.shards.back().slices;
    if (const auto found = slices.find(weight.name); found != slices.end()) return &found->second;
  }
  return nullptr;
}

Result<HostBuffer> WeightSlices::read(const Node& weight) const {
  const plan::Slice* slice = find(weight);
  if (slice == nullptr) return model_.weight(weight);
  if (const auto read_rows = row_reader(weight)) return read_rows(0, weight.type.shape[0]);
  KEEL_ASSIGN(const HostBuffer bytes, model_.weight(slice->whole));
  return exec::cut_window(bytes, slice->whole.type, slice->window);
}

decltype(StorageRequest::reread) WeightSlices::row_reader(const Node& weight) const {
  const plan::Slice* slice = find(weight);
  if (weight.type.shape.rank() != 2 && (weight.type.shape.rank() != 3 || slice != nullptr)) return nullptr;
  const Node& whole = slice != nullptr ? slice->whole : weight;
  const plan::Window window = slice != nullptr ? slice->window : plan::Window{};
  return [&model = model_, whole, window](std::int64_t first, std::int64_t rows) -> Result<HostBuffer> {
    if (window.axis == 0) return model.weight_rows(whole, window.begin + first, rows);
    KEEL_ASSIGN(const HostBuffer bytes, model.weight_rows(whole, first, rows));
    return exec::cut_window(bytes, {whole.type.dtype, {rows, whole.type.shape[1]}}, window);
  };
}

std::string WeightSlices::origin(const Node& weight) const {
  const plan::Slice* slice = find(weight);
  const std::string whole = model_.weight_origin(slice != nullptr ? slice->whole : weight);
  return slice == nullptr || whole.empty() ? whole : whole + " " + weight.name;
}

}  // namespace keel::engine
