#include "rpc/ggml/strided_view.h"

#include <algorithm>
#include <vector>

namespace keel::worker::ggml {
namespace {

struct Axis {
  std::int64_t size;
  std::int64_t stride;  ///< In values.
  int place;            ///< Among the part's axes that are longer than 1, from the outermost.
};

/// From the largest stride to a stride of 1.
std::optional<std::vector<Axis>> axes_by_stride(const Layout& part) {
  std::vector<Axis> axes;
  for (int axis = 3; axis >= 0; --axis) {
    if (part.sizes[axis] == 1) continue;
    if (part.strides[axis] == 0 || part.strides[axis] % part.block_bytes() != 0) return std::nullopt;
    const auto blocks = static_cast<std::int64_t>(part.strides[axis] / part.block_bytes());
    axes.push_back(
        {part.sizes[axis], axis == 0 ? blocks : blocks * part.block_size(), static_cast<int>(axes.size())});
  }
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::pair(-axis.stride, axis.place); });
  if (axes.back().stride > 1) axes.push_back({1, 1, static_cast<int>(axes.size())});
  if (axes.size() > kMaxRank) return std::nullopt;
  return axes;
}

}  // namespace

// The whole is reshaped so that its strides are the part's. Then the part is a slice of each axis.
std::optional<Value> strided_view(GraphBuilder& builder, Value whole, std::uint64_t address,
                                  const Layout& part) {
  const TensorType type = builder.type(whole);
  if (part.dtype() != type.dtype || (part.address - address) % part.block_bytes() != 0) return std::nullopt;
  const std::int64_t count = type.shape.element_count();
  std::int64_t offset =
      static_cast<std::int64_t>((part.address - address) / part.block_bytes()) * part.block_size();
  const auto run_of = [&](std::int64_t first, std::int64_t size) {
    return size == count ? whole : builder.slice(builder.reshape(whole, {count}), 0, first, size);
  };
  if (part.is_dense()) return run_of(offset, part.count());

  const std::optional<std::vector<Axis>> axes = axes_by_stride(part);
  if (!axes) return std::nullopt;
  const std::int64_t covered = count / axes->front().stride * axes->front().stride;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> firsts;
  std::vector<int> order(axes->size());
  std::int64_t outer = covered;
  for (const Axis& axis : *axes) {
    if (outer % axis.stride != 0 || offset / axis.stride + axis.size > outer / axis.stride)
      return std::nullopt;
    order[axis.place] = static_cast<int>(sizes.size());
    sizes.push_back(outer / axis.stride);
    firsts.push_back(offset / axis.stride);
    offset %= axis.stride;
    outer = axis.stride;
  }
  Value view = builder.reshape(run_of(0, covered), Shape(sizes));
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if ((*axes)[i].size < sizes[i])
      view = builder.slice(view, static_cast<int>(i), firsts[i], (*axes)[i].size);
  }
  return std::ranges::is_sorted(order) ? view : builder.permute(view, order);
}

}  // namespace keel::worker::ggml
