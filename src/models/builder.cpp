#include "models/builder.h"

#include <algorithm>

#include "base/errors.h"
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

}  // namespace

ModelBuilder::ModelBuilder(const formats::ModelFile& file, const ModelSpec& spec, const Capacity& capacity)
    : file_(file), spec_(spec), capacity_(capacity) {
  for (const std::int64_t size : capacity.pass.values) graph_.extent(size);
}

const LayerSpec* ModelBuilder::next_layer(Value x) {
  const bool entered = status_.ok() && ++layer_ < std::ssize(spec_.layers);
  layer_starts_.push_back({layer_starts_.empty() ? 0 : x.id + 1});
  prefix_ = entered ? fmt::format("blk.{}.", layer_) : "";
  return entered ? &spec_.layers[static_cast<std::size_t>(layer_)] : nullptr;
}

Value ModelBuilder::input(Input which) {
  const bool is_hidden = which == Input::kHidden;
  const auto [name, dimension, width] = is_hidden ? InputInfo{"hidden", Dimension::kTokens, spec_.hidden_size}
                                                  : kInputs[static_cast<std::size_t>(which)];
  if (const auto known = shared_.find(name); known != shared_.end()) return known->second;
  const std::int64_t size = capacity_.pass[dimension];
  inputs_.push_back(which);
  return shared_[std::string(name)] =
             graph_.input(name,
                          {is_hidden ? DType::kF32 : DType::kI32,
                           is_hidden || width > 1 ? Shape{size, width} : Shape{size}},
                          {static_cast<std::int32_t>(dimension)});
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

Value ModelBuilder::computed_weight(const std::string& name, std::int64_t size) {
  if (const auto known = shared_.find(name); known != shared_.end()) return known->second;
  return shared_[name] = graph_.weight(name, {DType::kF32, {size}});
}

Value ModelBuilder::multiply(Value x, const std::string& name, std::int64_t width) {
  return named(graph_.matmul(x, weight(name + ".weight", {width, shape(x).row_size()})), name);
}

Value ModelBuilder::add_bias(Value x, const std::string& name) {
  if (!spec_.requires_biases && !has(name + ".bias")) return x;
  return named(graph_.add(x, weight(name + ".bias", {shape(x).row_size()})), name + "_biased");
}

Value ModelBuilder::cache(CacheKind kind, std::string_view name, const TensorType& slot) {
  std::vector<std::int64_t> sizes = {capacity_.pools[kind] * slots_per_unit(kind)};
  sizes.insert(sizes.end(), slot.shape.begin(), slot.shape.end());
  caches_[full(name)] = kind;
  return graph_.state(full(name), {slot.dtype, Shape(sizes)});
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
  KEEL_ASSIGN(Graph graph, capacity_.hidden_rows ? graph_.build({logits, hidden_}) : graph_.build({logits}));
  std::vector<Output> outputs = {Output::kLogits};
  if (capacity_.hidden_rows) outputs.push_back(Output::kHidden);
  KEEL_TRY(check_all_claimed());
  for (Value& start : std::span(layer_starts_).subspan(1)) {
    while (!is_computation(graph[start].op)) ++start.id;
  }
  return ForwardPass{std::move(graph), std::move(inputs_),      std::move(outputs), std::move(caches_),
                     window_,          std::move(layer_starts_)};
}

}  // namespace keel::models
