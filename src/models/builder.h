#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "formats/model_file.h"
#include "keel/graph/builder.h"
#include "models/forward_pass.h"
#include "models/spec.h"

namespace keel::models {

/// What an architecture builds its forward pass with, directly or through the functions in layers/.
///
/// It checks each tensor that is asked for against the file. As in GraphBuilder, the first failure sticks
/// until `finish`. Inside a layer, a name such as "attn_q" stands for `blk.N.attn_q`.
class ModelBuilder {
 public:
  ModelBuilder(const formats::ModelFile& file, const ModelSpec& spec, const Capacity& capacity);

  const formats::ModelFile& file() const { return file_; }
  const ModelSpec& spec() const { return spec_; }
  const Capacity& capacity() const { return capacity_; }
  GraphBuilder& graph() { return graph_; }
  Shape shape(Value value) const { return graph_.type(value).shape; }
  Value named(Value value, std::string_view name) { return graph_.name(value, full(name)); }

  /// Enters the next layer, whose input `x` must be the last value so far. Returns null after the last layer,
  /// and after a failure.
  const LayerSpec* next_layer(Value x);
  bool is_last_layer() const { return layer_ + 1 == std::ssize(spec_.layers); }

  /// Declares the input on its first use.
  Value input(Input which);
  /// Declares Output::kHidden, if the capacity asks for it.
  void offer_hidden(Value hidden) { hidden_ = hidden; }

  bool has(std::string_view name) const { return file_.find(full(name)) != nullptr; }
  /// Returns the tensor's type, if the file has it in this shape. That counts as using it.
  std::optional<DType> claim(std::string_view name, const Shape& shape);
  /// A matrix keeps the file's type, unless `as_floats` is set. A vector is always F32.
  Value weight(std::string_view name, const Shape& shape, bool as_floats = false);
  /// An F32 vector that the file does not hold, and that `Model::weight` computes. All layers share it.
  Value computed_weight(const std::string& name, std::int64_t size);

  /// Multiplies x by `NAME.weight`. Consecutive products of one x let a backend prepare that x once.
  Value multiply(Value x, const std::string& name, std::int64_t width);
  /// Adds `NAME.bias`, if the file has it or the model requires it.
  Value add_bias(Value x, const std::string& name);
  Value linear(Value x, const std::string& name, std::int64_t width) {
    return add_bias(multiply(x, name, width), name);
  }

  /// A state [slots, ...] of this layer, with `slot` as the type of one slot.
  Value cache(CacheKind kind, std::string_view name, const TensorType& slot);
  /// The kind of cache for attention with this window. A window that no sequence outgrows needs no pool.
  CacheKind cache_kind_for(std::int64_t window);

  /// The forward pass, or the first failure. A tensor of the file that nothing has asked for is one.
  Result<ForwardPass> finish(Value logits);

 private:
  std::string full(std::string_view name) const { return prefix_ + std::string(name); }
  Result<DType> check_tensor(const std::string& name, const Shape& shape);
  Status check_all_claimed() const;

  const formats::ModelFile& file_;
  const ModelSpec& spec_;
  Capacity capacity_;
  GraphBuilder graph_;
  Status status_;
  std::set<const formats::TensorInfo*> claimed_;
  std::map<std::string, Value, std::less<>> shared_;  ///< The inputs and the computed weights, by name.
  std::int64_t layer_ = -1;
  std::string prefix_;

  std::vector<Input> inputs_;
  Value hidden_;
  std::map<std::string, CacheKind, std::less<>> caches_;
  std::int64_t window_ = 0;
  std::vector<Value> layer_starts_;
};

}  // namespace keel::models
