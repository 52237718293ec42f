#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "backends/zdnn/rows.h"
#include "backends/zdnn/weight.h"

namespace keel::zdnn {

/// The memory that all the matmuls of a program use in turn, within its workspace.
struct ScratchSizes {
  /// Makes room for one more matmul.
  void include(const Node& x, TileShape tile);
  std::size_t total() const;

  std::size_t x_sticks = 0;
  std::size_t result_sticks = 0;
  std::size_t floats = 0;  ///< In bytes, like the others.
};

/// A program's input and output tensors. They are made once, and take the size of each call.
class Scratch {
 public:
  explicit Scratch(const Api& api) : x(api), result(api) {}
  /// Before each run.
  void move_to(std::byte* memory, const ScratchSizes& sizes);

  Sticks x;
  Sticks result;
  std::span<std::byte> x_memory;
  std::span<std::byte> result_memory;
  float* floats = nullptr;

  /// What `x` holds, so that the next matmul of the same input finds it there.
  struct Loaded {
    const Node* node = nullptr;
    std::int64_t first_token = 0, tokens = 0, first_column = 0;
    bool operator==(const Loaded&) const = default;
  } loaded;
  bool x_in_range = false;
  float x_peak = 0;
  bool redid_on_host = false;
};

/// The operands of a matmul in one run.
struct Operands {
  Rows x;
  std::int64_t tokens;
  float* result;       ///< Dense.
  std::int64_t width;  ///< Of the result.
};

/// Fills columns [begin, end) of some rows of the result in double precision. `weight` is the canonical row
/// for `begin`.
void multiply_on_host(const Operands& operands, std::int64_t first_token, std::int64_t tokens, DType dtype,
                      const std::byte* weight, std::int64_t begin, std::int64_t end, float* scratch);

/// A matmul with some consecutive rows of a Weight. A band whose values leave DLFLOAT16's range is done on
/// the host instead.
class Product {
 public:
  static Result<Product> create(Weight& weight, std::int64_t first_row, std::int64_t rows,
                                ZeroBiases& biases);

  Status refresh_weight() const { return weight_->refresh(first_band(), end_band()); }
  Status run(const Operands& operands, Scratch& scratch) const;

 private:
  Product(Weight& weight, std::int64_t first_row, std::int64_t rows)
      : weight_(&weight), first_row_(first_row), rows_(rows) {}

  std::int64_t first_band() const { return first_row_ / weight_->tile_shape().width; }
  std::int64_t end_band() const { return (first_row_ + rows_ - 1) / weight_->tile_shape().width + 1; }
  /// The columns [begin, end) of the result that a band gives.
  std::pair<std::int64_t, std::int64_t> columns_of(std::int64_t band) const;

  Status load_x(const Rows& x, const Scratch::Loaded& wanted, Scratch& scratch) const;
  Result<bool> add_tile(const Operands& operands, std::int64_t band, Scratch& scratch) const;
  Status redo_on_host(const Operands& operands, std::int64_t first_token, std::int64_t tokens,
                      Scratch& scratch) const;

  Weight* weight_;
  std::int64_t first_row_;
  std::int64_t rows_;
  std::shared_ptr<const Sticks> bias_;
  std::shared_ptr<const Sticks> last_bias_;  ///< The last band may be narrower.
};

}  // namespace keel::zdnn
