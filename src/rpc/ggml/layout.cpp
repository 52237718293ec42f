#include "rpc/ggml/layout.h"

#include <algorithm>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "rpc/ggml/dialect.h"

namespace keel::worker::ggml {

Status Layout::validate() const {
  constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 40;
  constexpr std::uint64_t kMostOverlap = 16;
  if (type_name(type).empty())
    return error(StatusCode::kUnsupported, "Keel does not know ggml's type {}", type);
  if (type != kI64 && !dtype_from_id(static_cast<std::uint32_t>(type)))
    return error(StatusCode::kUnsupported, "Keel does not have ggml's type {}", type_name(type));
  if (sizes[0] % block_size() != 0)
    return error(kInvalid, "a row of {} values is not whole blocks", sizes[0]);
  if (std::ranges::count(sizes, 0) > 0) return {};
  std::uint64_t dense = block_bytes();
  for (int axis = 0; axis < 4; ++axis) {
    const auto size = static_cast<std::uint64_t>(axis == 0 ? sizes[0] / block_size() : sizes[axis]);
    if (size > 1 && dense > UINT32_MAX)
      return Status(StatusCode::kOutOfRange,
                    "a stride reaches 4 GiB, and the protocol has cut it to 32 bits");
    dense = checked_mul(dense, size).value_or(UINT64_MAX);
    if (dense > kMostBytes || (size - 1) * strides[axis] > kMostBytes)
      return Status(StatusCode::kOutOfRange, "it is larger than 1 TiB");
  }
  if (block_size() > 1 && strides[0] != block_bytes())
    return Status(kInvalid, "a row's blocks are not in order");
  if (address > UINT64_MAX - 8 * kMostBytes)
    return Status(StatusCode::kOutOfRange, "its address is in no buffer");
  if (dense > kMostOverlap * range().size())
    return Status(StatusCode::kOutOfRange, "its rows overlap many times");
  return {};
}

Range Layout::range() const {
  if (std::ranges::count(sizes, 0) > 0) return {address, address};
  std::uint64_t end = address + block_bytes() + (sizes[0] / block_size() - 1) * strides[0];
  for (int axis = 1; axis < 4; ++axis) end += (sizes[axis] - 1) * strides[axis];
  return {address, end};
}

bool Layout::is_dense() const {
  std::uint64_t dense = block_bytes();
  for (int axis = 0; axis < 4; ++axis) {
    const std::int64_t size = axis == 0 ? sizes[0] / block_size() : sizes[axis];
    if (size > 1 && strides[axis] != dense) return false;
    dense *= size;
  }
  return true;
}

Shape Layout::shape() const {
  const std::array outermost_first = {sizes[3], sizes[2], sizes[1], sizes[0]};
  std::span<const std::int64_t> kept(outermost_first);
  while (kept.size() > 1 && kept.front() == 1) kept = kept.subspan(1);
  return Shape(kept);
}

Layout Layout::dense(std::uint64_t address, std::uint64_t type, const std::array<std::int64_t, 4>& sizes) {
  Layout layout{address, type, sizes};
  layout.strides[0] = layout.block_bytes();
  layout.strides[1] = layout.row_bytes();
  for (int axis = 2; axis < 4; ++axis) layout.strides[axis] = layout.strides[axis - 1] * sizes[axis - 1];
  return layout;
}

Layout Layout::permuted(std::array<int, 4> order) const {
  Layout other = *this;
  for (int axis = 0; axis < 4; ++axis) {
    other.sizes[axis] = sizes[order[axis]];
    other.strides[axis] = strides[order[axis]];
  }
  return other;
}

Record Record::parse(const std::byte* bytes) {
  const auto word = [&](std::size_t offset) { return load<std::uint32_t>(bytes + offset); };
  const auto wide = [&](std::size_t offset) { return load<std::uint64_t>(bytes + offset); };
  Record record{.id = wide(0),
                .buffer = wide(12),
                .layout = {.address = wide(220), .type = word(8)},
                .op = word(52),
                .flags = word(120),
                .viewed = wide(204),
                .name = {reinterpret_cast<const char*>(bytes + 228), 64}};
  for (std::size_t axis = 0; axis < 4; ++axis) {
    record.layout.sizes[axis] = word(20 + 4 * axis);
    record.layout.strides[axis] = word(36 + 4 * axis);
  }
  for (std::size_t i = 0; i < record.parameters.size(); ++i) record.parameters[i] = word(56 + 4 * i);
  for (std::size_t i = 0; i < kSources; ++i) record.sources[i] = wide(124 + 8 * i);
  record.name = record.name.substr(0, record.name.find('\0'));
  return record;
}

}  // namespace keel::worker::ggml
