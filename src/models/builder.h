#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "formats/model_file.h"
#include "keel/graph/builder.h"
#include "models/adapter.h"
#include "models/forward_pass.h"
#include "models/spec.h"

namespace keel::models {

/// What an architecture builds its forward pass with, directly or through the functions in layers/.
///
/// It checks each tensor that is asked for against the file. As in GraphBuilder, the first failure sticks
/// until `finish`. Inside a layer, a name such as "attn_q" stands for `blk.N.attn_q`.
class ModelBuilder {
 public:
  ModelBuilder(const formats::ModelFile& file, const ModelSpec& spec, const Capacity& capacity,
               std::span<const Adapter> adapters = {});

  const formats::ModelFile& file() const { return file_; }
  const ModelSpec& spec() const { return spec_; }
  const Capacity& capacity() const { return capacity_; }
  GraphBuilder& graph() { return graph_; }
  Shape shape(Value value) const { return graph_.type(value).shape; }
  std::string full(std::string_view name) const { return prefix_ + std::string(name); }
  Value named(Value value, std::string_view name) { return graph_.name(value, full(name)); }

  /// Enters the next layer, whose input `x` must be the last value so far. Returns null after the last layer,
  /// and after a failure.
  const LayerSpec* next_layer(Value x);
  bool is_last_layer() const { return layer_ + 1 == std::ssize(spec_.layers); }
  std::size_t layer_number() const { return static_cast<std::size_t>(layer_); }

  /// From here on, values have a row only for each token whose outputs are wanted. That is right once no
  /// cache needs the others. Unless it is `forced`, nothing changes if every token's hidden state is wanted.
  void drop_unwanted_rows(bool forced = false);
  /// The value without the rows that have been dropped since it was made. If that is a new one, it gets the
  /// name.
  Value wanted(Value x, std::string_view name = "residual_wanted");

  /// Declares the input on its first use. It has no rows that were dropped.
  Value input(Input which);
  /// Likewise declares an input with a row of this type for each token that has not been dropped.
  Value computed_input(std::string name, const TensorType& row, decltype(ComputedInput::fill) fill);
  /// [tokens, width], of floats or of 32-bit integers. Each element of a row is `number(token's position, its
  /// slot)`.
  template <class Number>
  Value input_by_position(const std::string& name, std::int64_t width, Number number);
  /// Declares Output::kHidden, if the capacity asks for it.
  void offer_hidden(Value hidden) { hidden_ = hidden; }

  bool has(std::string_view name) const { return file_.find(full(name)) != nullptr; }
  /// Returns the tensor's type, if the file has it in this shape. That counts as using it.
  std::optional<DType> claim(std::string_view name, const Shape& shape);
  /// The same for a matrix that cannot change the result, so that an adapter's change to it does not matter.
  void claim_unused(std::string_view name, const Shape& shape) {
    claim(name, shape);
    adapted_.insert(full(name));
  }
  /// A matrix keeps the file's type, unless `as_floats` is set. A vector is always F32.
  Value weight(std::string_view name, const Shape& shape, bool as_floats = false);
  /// The same, but it returns the tensor, for `derived_weight` or for `keep_in_file`. It is null on a
  /// failure.
  const formats::TensorInfo* claim_tensor(std::string_view name, const Shape& shape);
  /// A weight that is made of the file's tensors, or of nothing, when it is loaded. Its name is taken as it
  /// is, so layers that give the same name share the weight.
  Value derived_weight(Result<formats::TensorInfo> tensor);
  /// An F32 weight that has this value everywhere.
  Value constant(const Shape& shape, float value);
  /// Notes that a computed input reads rows of this table, which no device holds.
  void keep_in_file(const formats::TensorInfo& table) { table_bytes_ += table.bytes; }

  // The next four apply all that belongs to a matrix: its rotation, its `NAME.scale`, and adapters.

  /// Multiplies x by `NAME.weight`. Consecutive products of one x let a backend prepare that x once.
  Value multiply(Value x, const std::string& name, std::int64_t width);
  /// As `GraphBuilder::expert_matmul`, with the `count` matrices of `NAME.weight`.
  Value multiply_by_experts(Value x, Value experts, const std::string& name, std::int64_t count,
                            std::int64_t width);
  /// The rows of the token embedding.
  Value look_up(Value table, Value tokens);
  /// Multiplies x by `output.weight`, or if the file has none by the token embedding.
  Value multiply_by_head(Value x, Value table);
  /// Adds `NAME.bias`, if the file has it or the model requires it.
  Value add_bias(Value x, const std::string& name);
  Value linear(Value x, const std::string& name, std::int64_t width) {
    return add_bias(multiply(x, name, width), name);
  }

  /// A state [rows, ...] of this layer. `slots_per_row` must divide a page.
  Value cache(CacheKind kind, std::string_view name, const TensorType& row, std::int64_t slots_per_row = 1);
  /// The kind of cache for attention with this window. A window that no sequence outgrows needs no pool.
  CacheKind cache_kind_for(std::int64_t window);

  /// Makes outputs of all that the layers multiply by their matrices.
  void observe(InputObserver observer) { observer_ = std::move(observer); }

  /// Does nothing if there has been a failure already.
  void fail(Status failure);
  /// The forward pass, or the first failure. A tensor of the file that nothing has asked for is one.
  Result<ForwardPass> finish(Value logits);

 private:
  /// A matrix, and how it is used.
  struct Product {
    std::string name;  ///< Without ".weight".
    Value weight;
    Value experts;         ///< If set, it chooses among the matrices of the weight.
    bool is_tied = false;  ///< Whether the weight is the token embedding.
  };
  Value apply(const Product& product, Value x);
  Value raw_product(const Product& product, Value x, Value weight);
  Value rotated(const std::string& weight_name, Value x);
  Value flip_signs(Value x);
  Value apply_scale(const Product& product, Value result);
  void note_input(const Product& product, const std::string& weight_name, Value x);
  Status check_all_rotated() const;

  /// What all adapters add to one matrix. The weights are not set if none changes it.
  struct JoinedAdapters {
    Value a;
    Value b;
    std::vector<std::int64_t> ranks;  ///< Of each adapter, in their order.
  };
  JoinedAdapters join_adapters(const std::string& matrix, const Shape& whole);
  Value scale_ranks(Value reduced, std::span<const std::int64_t> ranks);
  Value adapt(const Product& product, Value x, Value result);
  Value adapt_embedding(Value table, Value tokens, Value rows);
  Status check_all_adapted() const;

  Value declare_input(const std::string& name, const TensorType& type, std::optional<Dimension> dimension,
                      InputSource source);
  Result<DType> check_tensor(const std::string& name, const Shape& shape);
  Status check_all_claimed() const;

  const formats::ModelFile& file_;
  const ModelSpec& spec_;
  Capacity capacity_;
  std::span<const Adapter> adapters_;
  GraphBuilder graph_;
  Status status_;
  std::set<const formats::TensorInfo*> claimed_;
  std::map<std::string, Value, std::less<>> shared_;  ///< The inputs and the derived weights, by name.
  std::int64_t layer_ = -1;
  std::string prefix_;

  Value output_rows_;  ///< Set once rows have been dropped. The values before it have them all.
  std::map<std::int32_t, Value> wanted_;
  std::map<std::int32_t, Value> rotated_;  ///< By the value before its rotation.
  std::set<std::string> multiplied_;       ///< The full names of the matrices so far.
  std::set<std::string> adapted_;

  std::vector<InputSource> inputs_;
  std::map<std::string, formats::TensorInfo, std::less<>> derived_weights_;
  std::uint64_t table_bytes_ = 0;
  Value hidden_;
  InputObserver observer_;
  std::vector<ObservedProduct> observed_;
  std::vector<Value> observed_values_;
  std::map<std::string, CacheInfo, std::less<>> caches_;
  std::int64_t window_ = 0;
  std::vector<Value> layer_starts_;
};

template <class Number>
Value ModelBuilder::input_by_position(const std::string& name, std::int64_t width, Number number) {
  using Element = decltype(number(0, 0));
  static_assert(std::is_same_v<Element, float> || std::is_same_v<Element, std::int32_t>);
  const auto fill = [=, is_narrow = static_cast<bool>(output_rows_)](const BatchView& batch,
                                                                     std::byte* rows) {
    for (std::int64_t row = 0; row < batch.live[is_narrow ? Dimension::kOutputs : Dimension::kTokens];
         ++row) {
      const std::int64_t token = is_narrow ? batch.inputs[Input::kOutputRows][row] : row;
      std::fill_n(reinterpret_cast<Element*>(rows) + row * width, width,
                  number(batch.inputs[Input::kPositions][token], batch.inputs[Input::kSlots][token]));
    }
    return Status();
  };
  return computed_input(name, {std::is_same_v<Element, float> ? DType::kF32 : DType::kI32, {width}}, fill);
}

}  // namespace keel::models
