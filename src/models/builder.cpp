#include "models/builder.h"

#include <algorithm>

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/variants.h"

namespace keel::models {
namespace {

/// ggml does not record outer axes of size 1.
bool same_sizes(const Shape& a, const Shape& b) {
  const auto start = [](const Shape& shape) {
    return std::find_if(shape.begin(), shape.end(), [](std::int64_t size) { return size != 1; });
  };
  return std::equal(start(a), a.end(), start(b), b.end());
}

Shape with_rows(std::int64_t rows, const Shape& row) {
  std::vector<std::int64_t> sizes = {rows};
  sizes.insert(sizes.end(), row.begin(), row.end());
  return Shape(sizes);
}

}  // namespace

ModelBuilder::ModelBuilder(const formats::ModelFile& file, const ModelSpec& spec, const Capacity& capacity,
                           std::span<const Adapter> adapters)
    : file_(file), spec_(spec), capacity_(capacity), adapters_(adapters) {
  for (const std::int64_t size : capacity.pass.values) graph_.extent(size);
}

const LayerSpec* ModelBuilder::next_layer(Value x) {
  const bool entered = status_.ok() && ++layer_ < std::ssize(spec_.layers);
  layer_starts_.push_back({layer_starts_.empty() ? 0 : x.id + 1});
  prefix_ = entered ? fmt::format("blk.{}.", layer_) : "";
  return entered ? &spec_.layers[static_cast<std::size_t>(layer_)] : nullptr;
}

void ModelBuilder::drop_unwanted_rows(bool forced) {
  if (forced || (capacity_.hidden_rows != Dimension::kTokens && !observer_))
    output_rows_ = input(Input::kOutputRows);
}

Value ModelBuilder::wanted(Value x, std::string_view name) {
  if (!output_rows_ || x.id > output_rows_.id) return x;
  Value& gathered = wanted_[x.id];
  if (!gathered) gathered = named(graph_.gather_rows(x, output_rows_), name);
  return gathered;
}

Value ModelBuilder::declare_input(const std::string& name, const TensorType& type,
                                  std::optional<Dimension> dimension, InputSource source) {
  if (const auto known = shared_.find(name); known != shared_.end()) return known->second;
  inputs_.push_back(std::move(source));
  return shared_[name] =
             graph_.input(name, type, dimension ? Extent{static_cast<std::int32_t>(*dimension)} : Extent{});
}

Value ModelBuilder::input(Input which) {
  if (which == Input::kHidden) {
    return declare_input("hidden", {DType::kF32, {capacity_.pass[Dimension::kTokens], spec_.hidden_size}},
                         Dimension::kTokens, which);
  }
  if (which == Input::kTokenTypes || which == Input::kSlotTokens) {
    const TensorType type = {DType::kI32, {capacity_.pass[Dimension::kTokens]}};
    return which == Input::kTokenTypes ? declare_input("token_types", type, Dimension::kTokens, which)
                                       : declare_input("slot_tokens", type, std::nullopt, which);
  }
  const InputInfo info = kInputs[static_cast<std::size_t>(which)];
  const auto shape = [&](Dimension rows) {
    return info.width > 1 ? Shape{capacity_.pass[rows], info.width} : Shape{capacity_.pass[rows]};
  };
  if (!output_rows_ || info.dimension != Dimension::kTokens)
    return declare_input(std::string(info.name), {DType::kI32, shape(info.dimension)}, info.dimension, which);
  const auto pick = [=](const BatchView& batch, std::byte* rows) {
    for (std::int64_t row = 0; row < batch.live[Dimension::kOutputs]; ++row) {
      std::copy_n(batch.inputs[which] + batch.inputs[Input::kOutputRows][row] * info.width, info.width,
                  reinterpret_cast<std::int32_t*>(rows) + row * info.width);
    }
    return Status();
  };
  return declare_input(fmt::format("wanted {}", info.name), {DType::kI32, shape(Dimension::kOutputs)},
                       Dimension::kOutputs,
                       ComputedInput{Dimension::kOutputs, bytes_of(DType::kI32, info.width), pick});
}

Value ModelBuilder::computed_input(std::string name, const TensorType& row,
                                   decltype(ComputedInput::fill) fill) {
  const Dimension rows = output_rows_ ? Dimension::kOutputs : Dimension::kTokens;
  if (output_rows_) name.insert(0, "wanted ");
  const std::size_t bytes = row.validate().ok() ? row.bytes() : 0;
  return declare_input(name, {row.dtype, with_rows(capacity_.pass[rows], row.shape)}, rows,
                       ComputedInput{rows, bytes, std::move(fill)});
}

Result<DType> ModelBuilder::check_tensor(const std::string& name, const Shape& shape) {
  const formats::TensorInfo* tensor = file_.find(name);
  if (tensor == nullptr) {
    return error(StatusCode::kBadData, "tensor {} is missing. {}", name, formats::kUseAnotherConversion);
  }
  if (!same_sizes(tensor->shape, shape)) {
    return error(StatusCode::kBadData,
                 "tensor {} has the wrong shape: {}, where the model's settings call for {}. {}", name,
                 to_string(tensor->shape), to_string(shape), formats::kUseAnotherConversion);
  }
  KEEL_ASSIGN(const TensorType type, tensor->type());
  if (type.dtype == DType::kI32) {
    return error(StatusCode::kUnsupported, "tensor {} has type I32, which no weight can have. {}", name,
                 formats::kUseAnotherConversion);
  }
  claimed_.insert(tensor);
  return type.dtype;
}

std::optional<DType> ModelBuilder::claim(std::string_view name, const Shape& shape) {
  // A size of 0 comes from "no value", and must not hide the builder's failure behind a wrong shape.
  if (!status_.ok() || shape.row_size() == 0) return std::nullopt;
  const Result<DType> dtype = check_tensor(full(name), shape);
  status_ = dtype.status();
  return dtype.ok() ? std::optional(*dtype) : std::nullopt;
}

Value ModelBuilder::weight(std::string_view name, const Shape& shape, bool as_floats) {
  const std::optional<DType> dtype = claim(name, shape);
  if (!dtype) return {};
  return graph_.weight(full(name), {as_floats || shape.rank() == 1 ? DType::kF32 : *dtype, shape});
}

const formats::TensorInfo* ModelBuilder::claim_tensor(std::string_view name, const Shape& shape) {
  return claim(name, shape) ? file_.find(full(name)) : nullptr;
}

Value ModelBuilder::derived_weight(Result<formats::TensorInfo> tensor) {
  if (status_.ok()) status_ = tensor.status();
  if (!status_.ok()) return {};
  const std::string name = tensor->name;
  if (const auto known = shared_.find(name); known != shared_.end()) return known->second;
  const TensorType type{static_cast<DType>(tensor->type_id), tensor->shape};
  derived_weights_[name] = *std::move(tensor);
  return shared_[name] = graph_.weight(name, type);
}

Value ModelBuilder::constant(const Shape& shape, float value) {
  if (shape.row_size() == 0) return {};
  return derived_weight(formats::generated(fmt::format("constant {} {}", value, to_string(shape)), shape,
                                           [=](std::span<float> values) {
                                             std::ranges::fill(values, value);
                                             return Status();
                                           }));
}

void ModelBuilder::fail(Status failure) {
  if (status_.ok()) status_ = std::move(failure);
}

Value ModelBuilder::add_bias(Value x, const std::string& name) {
  if (!spec_.requires_biases && !has(name + ".bias")) return x;
  return named(graph_.add(x, weight(name + ".bias", {shape(x).row_size()})), name + "_biased");
}

Value ModelBuilder::cache(CacheKind kind, std::string_view name, const TensorType& row,
                          std::int64_t slots_per_row) {
  if (capacity_.packs_texts)
    fail(error(StatusCode::kUnsupported, "Keel does not embed with the recurrent layers of {}",
               spec_.architecture));
  caches_[full(name)] = {kind, slots_per_row};
  return graph_.state(
      full(name),
      {row.dtype, with_rows(capacity_.pools[kind] * slots_per_unit(kind) / slots_per_row, row.shape)});
}

CacheKind ModelBuilder::cache_kind_for(std::int64_t window) {
  if (window == 0 || window >= capacity_.length) return CacheKind::kFull;
  if (window_ != 0 && window != window_ && status_.ok()) {
    status_ = error(StatusCode::kUnsupported,
                    "its layers have sliding windows of {} and of {} tokens, and Keel runs only one size",
                    window_, window);
  }
  window_ = window;
  return CacheKind::kWindow;
}

Status ModelBuilder::check_all_claimed() const {
  for (const formats::TensorInfo& tensor : file_.tensors()) {
    if (claimed_.contains(&tensor) || is_skipped(spec_, tensor.name)) continue;
    return error(
        StatusCode::kUnsupported,
        "a {} model of {} layers has no use for tensor {} (unused: {} of {}), and leaving it out could "
        "change the answer. This is a variant that Keel does not run; choose another model.",
        spec_.architecture, spec_.layers.size(), printable(tensor.name),
        file_.tensors().size() - claimed_.size(), file_.tensors().size());
  }
  return {};
}

Result<ForwardPass> ModelBuilder::finish(Value logits) {
  KEEL_TRY(status_);
  std::vector<Value> values = {logits};
  if (capacity_.hidden_rows) values.push_back(hidden_);
  values.insert(values.end(), observed_values_.begin(), observed_values_.end());
  KEEL_ASSIGN(Graph graph, graph_.build(values));
  std::vector<Output> outputs = {capacity_.packs_texts ? Output::kHidden : Output::kLogits};
  if (capacity_.hidden_rows) outputs.push_back(Output::kHidden);
  KEEL_TRY(check_all_claimed());
  KEEL_TRY(check_all_rotated());
  KEEL_TRY(check_all_adapted());
  for (Value& start : std::span(layer_starts_).subspan(1)) {
    while (start.id < logits.id && !is_computation(graph[start].op)) ++start.id;
    // If nothing follows the last layer, as in BERT, its last node stands for the output.
    start.id = std::min(start.id, logits.id);
  }
  return ForwardPass{std::move(graph),
                     std::move(inputs_),
                     std::move(outputs),
                     std::move(caches_),
                     window_,
                     std::move(layer_starts_),
                     std::move(derived_weights_),
                     table_bytes_,
                     std::move(observer_),
                     std::move(observed_)};
}

}  // namespace keel::models
