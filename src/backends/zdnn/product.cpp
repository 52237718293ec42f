#include "backends/zdnn/product.h"

#include <algorithm>
#include <numeric>

#include "backends/zdnn/range.h"
#include "base/checked.h"
#include "keel/tensor/dequantize.h"

namespace keel::zdnn {

void ScratchSizes::include(const Node& x, TileShape tile) {
  const std::int64_t tokens = std::min(tile.tokens, x.type.shape.row_count());
  const std::int64_t depth = x.type.shape.row_size();
  const std::int64_t gathered = is_dense(x) && tile.depth == depth ? 0 : tile.depth;
  x_sticks = std::max(x_sticks, stick_bytes(tokens, tile.depth));
  result_sticks = std::max(result_sticks, stick_bytes(tokens, tile.width));
  floats =
      std::max(floats, bytes_of(DType::kF32, std::max({tokens * gathered, tokens * tile.width, 2 * depth})));
}

std::size_t ScratchSizes::total() const { return kPageBytes + x_sticks + result_sticks + floats; }

void Scratch::move_to(std::byte* memory, const ScratchSizes& sizes) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  x_memory = {memory + (round_up(address, kPageBytes) - address), sizes.x_sticks};
  result_memory = {x_memory.data() + x_memory.size(), sizes.result_sticks};
  floats = reinterpret_cast<float*>(result_memory.data() + result_memory.size());
  loaded = {};
  redid_on_host = false;
}

void multiply_on_host(const Operands& operands, std::int64_t first_token, std::int64_t tokens, DType dtype,
                      const std::byte* weight, std::int64_t begin, std::int64_t end, float* scratch) {
  const std::int64_t depth = operands.x.node().type.shape.row_size();
  const std::span row(scratch, depth);
  const std::span x(scratch + depth, depth);
  for (std::int64_t column = begin; column < end; ++column) {
    dequantize(dtype, weight + bytes_of(dtype, (column - begin) * depth), row);
    for (std::int64_t token = first_token; token < first_token + tokens; ++token) {
      if (tokens > 1 || column == begin) operands.x.copy(token, 0, x);
      const double sum =
          std::inner_product(x.begin(), x.end(), row.begin(), 0.0, std::plus(), std::multiplies<double>());
      operands.result[token * operands.width + column] = static_cast<float>(sum);
    }
  }
}

Result<Product> Product::create(Weight& weight, std::int64_t first_row, std::int64_t rows,
                                ZeroBiases& biases) {
  Product product(weight, first_row, rows);
  KEEL_ASSIGN(product.bias_, biases.of_width(weight.rows_in(product.first_band())));
  KEEL_ASSIGN(product.last_bias_, biases.of_width(weight.rows_in(product.end_band() - 1)));
  return product;
}

std::pair<std::int64_t, std::int64_t> Product::columns_of(std::int64_t band) const {
  const std::int64_t width = weight_->tile_shape().width;
  const std::int64_t begin = band * width - first_row_;
  return {std::max<std::int64_t>(begin, 0), std::min(begin + width, rows_)};
}

Status Product::load_x(const Rows& x, const Scratch::Loaded& wanted, Scratch& scratch) const {
  if (scratch.loaded == wanted) return {};
  const std::int64_t depth = x.node().type.shape.row_size();
  const std::int64_t columns = std::min(weight_->tile_shape().depth, depth - wanted.first_column);
  const bool in_place = is_dense(x.node()) && weight_->tile_shape().depth == depth;
  const float* values =
      in_place ? reinterpret_cast<const float*>(x.start_of(wanted.first_token)) : scratch.floats;
  scratch.x_peak = peak_of(0);
  for (std::int64_t token = 0; token < wanted.tokens; ++token) {
    if (!in_place)
      x.copy(wanted.first_token + token, wanted.first_column,
             std::span(scratch.floats + token * columns, columns));
    scratch.x_peak =
        std::min(scratch.x_peak, peak_of(largest_magnitude(std::span(values + token * columns, columns))));
  }
  KEEL_TRY(scratch.x.place(wanted.tokens, columns, scratch.x_memory));
  KEEL_ASSIGN(scratch.x_in_range, scratch.x.load(values));
  scratch.loaded = wanted;
  return {};
}

/// Multiplies the loaded x. The first tile of a band sets the result, and later ones are added in F32.
Result<bool> Product::add_tile(const Operands& operands, std::int64_t band, Scratch& scratch) const {
  const auto& [node, first_token, tokens, first_column] = scratch.loaded;
  const Weight::Band& facts = weight_->band(band);
  if (!scratch.x_in_range || !facts.in_range || may_underflow(scratch.x_peak, facts.peak)) return false;
  const std::int64_t width = weight_->rows_in(band);
  const Sticks& bias = band + 1 < end_band() ? *bias_ : *last_bias_;
  KEEL_TRY(scratch.result.place(tokens, width, scratch.result_memory));
  KEEL_ASSIGN(const bool multiplied,
              scratch.result.become_product(scratch.x, weight_->tile(band, first_column), bias));
  if (!multiplied) return false;

  const auto [begin, end] = columns_of(band);
  const std::int64_t wanted = end - begin;
  float* out = operands.result + first_token * operands.width + begin;
  if (first_column == 0 && wanted == width && (tokens == 1 || width == operands.width))
    return scratch.result.store(out);
  KEEL_ASSIGN(const bool stored, scratch.result.store(scratch.floats));
  if (!stored) return false;
  const std::int64_t skipped = first_row_ + begin - band * weight_->tile_shape().width;
  for (std::int64_t token = 0; token < tokens; ++token) {
    const float* in = scratch.floats + token * width + skipped;
    float* row = out + token * operands.width;
    if (first_column == 0) {
      std::copy_n(in, wanted, row);
    } else {
      std::transform(in, in + wanted, row, row, std::plus());
    }
  }
  return true;
}

Status Product::redo_on_host(const Operands& operands, std::int64_t first_token, std::int64_t tokens,
                             Scratch& scratch) const {
  // Reading may copy the rows, outside the device's budget.
  constexpr std::size_t kPieceBytes = std::size_t{4} << 20;
  const TensorType& type = weight_->type();
  const auto piece = static_cast<std::int64_t>(ceil_div(kPieceBytes, type.row_bytes()));
  for (std::int64_t band = first_band(); band < end_band(); ++band) {
    if (!weight_->band(band).needs_host) continue;
    scratch.redid_on_host = true;
    for (auto [begin, end] = columns_of(band); begin < end; begin += piece) {
      const std::int64_t rows = std::min(piece, end - begin);
      KEEL_ASSIGN(const HostBuffer bytes,
                  weight_->canonical((first_row_ + begin) * type.row_bytes(), rows * type.row_bytes()));
      multiply_on_host(operands, first_token, tokens, type.dtype, bytes.data(), begin, begin + rows,
                       scratch.floats);
      bytes.evict();
    }
  }
  return {};
}

Status Product::run(const Operands& operands, Scratch& scratch) const {
  const TileShape& tile = weight_->tile_shape();
  for (std::int64_t first = 0; first < operands.tokens; first += tile.tokens) {
    const std::int64_t tokens = std::min(tile.tokens, operands.tokens - first);
    for (std::int64_t column = 0; column < weight_->type().shape[1]; column += tile.depth) {
      KEEL_TRY(load_x(operands.x, {&operands.x.node(), first, tokens, column}, scratch));
      for (std::int64_t band = first_band(); band < end_band(); ++band) {
        bool& needs_host = weight_->band(band).needs_host;
        if (column > 0 && needs_host) continue;
        KEEL_ASSIGN(const bool added, add_tile(operands, band, scratch));
        needs_host = !added;
      }
    }
    KEEL_TRY(redo_on_host(operands, first, tokens, scratch));
  }
  return {};
}

}  // namespace keel::zdnn
