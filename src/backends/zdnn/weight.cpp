#include "backends/zdnn/weight.h"

#include <algorithm>

#include "backends/zdnn/range.h"
#include "base/checked.h"
#include "keel/tensor/dequantize.h"

namespace keel::zdnn {
namespace {

/// Decodes columns [first, first + depth) of `count` rows into the rows of `out`, a cache line of each at a
/// time.
void transpose(const TensorType& type, const std::byte* rows, std::int64_t count, std::int64_t first,
               std::int64_t depth, float* out) {
  constexpr std::int64_t kLine = 16;
  const std::int64_t block = info(type.dtype).block_size;
  const std::int64_t lead = first % block;
  const std::int64_t stride = round_up(lead + depth, block);
  std::vector<float> decoded(std::min(kLine, count) * stride);
  rows += bytes_of(type.dtype, first - lead);
  for (std::int64_t top = 0; top < count; top += kLine) {
    const std::int64_t lines = std::min(kLine, count - top);
    for (std::int64_t row = 0; row < lines; ++row)
      dequantize(type.dtype, rows + (top + row) * type.row_bytes(),
                 std::span(decoded).subspan(row * stride, stride));
    for (std::int64_t k = 0; k < depth; ++k) {
      for (std::int64_t row = 0; row < lines; ++row)
        out[k * count + top + row] = decoded[row * stride + lead + k];
    }
  }
}

}  // namespace

bool Weight::suits(const StorageRequest& request) {
  const auto leads_to_matmul = [](Use use) { return use == Use{Op::kMatMul, 1} || use.op == Op::kSlice; };
  return request.role == Op::kWeight && request.type.shape.rank() == 2 && request.type.dtype != DType::kI32 &&
         std::ranges::any_of(request.uses, leads_to_matmul);
}

std::size_t Weight::bytes(const Limits& limits, const StorageRequest& request) {
  const Shape& shape = request.type.shape;
  return TileShape::choose(limits, shape).weight_bytes(shape) + (request.reread ? 0 : request.type.bytes());
}

Result<std::unique_ptr<Weight>> Weight::create(const Api& api, const StorageRequest& request) {
  const Shape& shape = request.type.shape;
  const HostBuffer& contents = request.contents;
  const TileShape tile = TileShape::choose(api.limits, shape);
  auto weight = std::make_unique<Weight>(request.type, tile);
  if (contents.size() == 0) {
    KEEL_ASSIGN(weight->kept_, HostBuffer::allocate(request.type.bytes()));
  } else if (request.reread) {
    weight->reread_ = request.reread;
  } else {
    KEEL_ASSIGN(weight->kept_, contents.writable() ? HostBuffer::copy_of(contents.bytes()) : contents);
  }
  weight->bands_.resize(ceil_div(shape[0], tile.width));
  for (std::int64_t band = 0; band < std::ssize(weight->bands_); ++band) {
    for (std::int64_t column = 0; column < shape[1]; column += tile.depth) {
      KEEL_TRY(weight->tiles_.emplace_back(api).allocate(std::min(tile.depth, shape[1] - column),
                                                         weight->rows_in(band)));
    }
    if (contents.size() > 0) KEEL_TRY(weight->transform(band, contents));
    if (contents.size() == 0)
      weight->bands_[band].unwritten = weight->rows_in(band) * request.type.row_bytes();
  }
  return weight;
}

std::int64_t Weight::rows_in(std::int64_t band) const {
  return std::min(tile_.width, type_.shape[0] - band * tile_.width);
}

std::size_t Weight::tile_index(std::int64_t band, std::int64_t first_column) const {
  return band * ceil_div(type_.shape[1], tile_.depth) + first_column / tile_.depth;
}

Status Weight::transform(std::int64_t band, const HostBuffer& whole) {
  const std::int64_t width = rows_in(band);
  const HostBuffer rows = whole.slice(band * band_bytes(), band_bytes());
  KEEL_ASSIGN(const HostBuffer scratch, HostBuffer::allocate(bytes_of(DType::kF32, width * tile_.depth)));
  auto* values = reinterpret_cast<float*>(scratch.mutable_data());
  float peak = peak_of(0);
  bool in_range = true;
  for (std::int64_t column = 0; column < type_.shape[1] && in_range; column += tile_.depth) {
    const std::int64_t depth = std::min(tile_.depth, type_.shape[1] - column);
    transpose(type_, rows.data(), width, column, depth, values);
    peak = std::min(peak, peak_of(largest_magnitude(std::span(values, depth * width))));
    KEEL_ASSIGN(in_range, tiles_[tile_index(band, column)].load(values));
  }
  rows.evict();
  bands_[band] = {.stale = false, .in_range = in_range, .peak = peak};
  return {};
}

Status Weight::refresh(std::int64_t begin, std::int64_t end) {
  for (std::int64_t band = begin; band < end; ++band) {
    if (bands_[band].stale) KEEL_TRY(transform(band, kept_));
  }
  return {};
}

Result<HostBuffer> Weight::canonical(std::size_t offset, std::size_t size) const {
  if (!reread_ || size == 0) return kept_.slice(reread_ ? 0 : offset, size);
  const std::size_t row_bytes = type_.row_bytes();
  const std::size_t first = offset / row_bytes;
  const std::size_t rows = ceil_div(offset + size, row_bytes) - first;
  KEEL_ASSIGN(const HostBuffer bytes,
              reread_(static_cast<std::int64_t>(first), static_cast<std::int64_t>(rows)));
  if (bytes.size() == rows * row_bytes) return bytes.slice(offset % row_bytes, size);
  return Status(StatusCode::kInvalidArgument,
                "a weight's contents had another size when they were read again");
}

Result<std::byte*> Weight::open_for_writing(std::size_t offset, std::size_t size) {
  if (!kept_.writable()) {
    KEEL_ASSIGN(const HostBuffer source, canonical(0, type_.bytes()));
    KEEL_ASSIGN(kept_, HostBuffer::copy_of(source.bytes()));
    source.evict();
    reread_ = nullptr;
  }
  for (std::size_t band = offset / band_bytes(); band * band_bytes() < offset + size; ++band)
    bands_[band].stale = true;
  return kept_.mutable_data() + offset;
}

// An upload in pieces, in any order, transforms each band when it is complete. A later write leaves that to a
// run.
Status Weight::write(std::size_t offset, std::span<const std::byte> bytes) {
  if (bytes.empty()) return {};
  KEEL_ASSIGN(std::byte* const destination, open_for_writing(offset, bytes.size()));
  std::ranges::copy(bytes, destination);
  const std::size_t end = offset + bytes.size();
  for (std::size_t band = offset / band_bytes(); band * band_bytes() < end; ++band) {
    std::size_t& unwritten = bands_[band].unwritten;
    if (unwritten == 0) continue;
    unwritten -=
        std::min(unwritten, std::min(end, (band + 1) * band_bytes()) - std::max(offset, band * band_bytes()));
    if (unwritten == 0) KEEL_TRY(transform(static_cast<std::int64_t>(band), kept_));
  }
  return {};
}

Status Weight::read(std::size_t offset, std::span<std::byte> bytes) const {
  KEEL_ASSIGN(const HostBuffer part, canonical(offset, bytes.size()));
  std::ranges::copy(part.bytes(), bytes.begin());
  part.evict();
  return {};
}

}  // namespace keel::zdnn
