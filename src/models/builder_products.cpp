// How ModelBuilder multiplies by a matrix of the file.

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/builder.h"
#include "models/variants.h"

namespace keel::models {
namespace {

constexpr std::string_view kTokenEmbedding = "token_embd.weight";

}  // namespace

Value ModelBuilder::multiply(Value x, const std::string& name, std::int64_t width) {
  return named(apply({name, weight(name + ".weight", {width, shape(x).row_size()})}, x), name);
}

Value ModelBuilder::multiply_by_experts(Value x, Value experts, const std::string& name, std::int64_t count,
                                        std::int64_t width) {
  return named(apply({name, weight(name + ".weight", {count, width, shape(x).row_size()}), experts}, x),
               name);
}

Value ModelBuilder::multiply_by_head(Value x, Value table) {
  if (!has("output.weight")) return apply({"output", table, {}, true}, x);
  return apply({"output", weight("output.weight", shape(table))}, x);
}

Value ModelBuilder::look_up(Value table, Value tokens) {
  Value rows = graph_.gather_rows(table, tokens);
  if (const std::optional<Rotation>& rotation = spec_.rotation; rotation && rotation->has_embedding) {
    if (!spec_.is_prediction_head && rotation->matrices.contains(kTokenEmbedding) == has("output.weight")) {
      fail(error(StatusCode::kBadData,
                 "prism.hadamard.tied_output must be true if there is no output.weight, "
                 "and only then. {}",
                 formats::kUseAnotherConversion));
    }
    rows = flip_signs(graph_.hadamard(rows, rotation->size));
  }
  return adapt_embedding(table, tokens, rows);
}

Value ModelBuilder::apply(const Product& product, Value x) {
  if (!product.weight) return {};
  const std::string name = product.is_tied ? std::string(kTokenEmbedding) : full(product.name + ".weight");
  multiplied_.insert(name);
  const Value input = rotated(name, x);
  if (observer_ && !output_rows_) note_input(product, name, input);
  return adapt(product, x, apply_scale(product, raw_product(product, input, product.weight)));
}

void ModelBuilder::note_input(const Product& product, const std::string& weight_name, Value x) {
  const auto output_of = [&](Value value) -> std::size_t {
    const std::size_t place = std::ranges::find(observed_values_, value) - observed_values_.begin();
    if (place == observed_values_.size()) observed_values_.push_back(value);
    return place + (capacity_.hidden_rows ? 2 : 1);
  };
  ObservedProduct& observed = observed_.emplace_back(ObservedProduct{weight_name, 1, output_of(x)});
  if (!product.experts) return;
  observed.matrices = shape(product.weight)[0];
  observed.experts = output_of(product.experts);
}

Value ModelBuilder::raw_product(const Product& product, Value x, Value weight) {
  return product.experts ? graph_.expert_matmul(x, weight, product.experts) : graph_.matmul(x, weight);
}

Value ModelBuilder::rotated(const std::string& weight_name, Value x) {
  if (!spec_.rotation || !spec_.rotation->matrices.contains(weight_name)) return x;
  if (shape(x).row_size() % spec_.rotation->size != 0) {
    fail(error(StatusCode::kBadData,
               "prism.hadamard.block_size is {}, which does not divide the rows of {}. {}",
               spec_.rotation->size, weight_name, formats::kUseAnotherConversion));
  }
  Value& known = rotated_[x.id];
  if (known) return known;
  const auto* mixer = spec_.first<DeltaNetSpec>();
  if (spec_.rotation->groups_heads && mixer != nullptr && weight_name.ends_with(".ssm_out.weight")) {
    const Shape flat = shape(x);
    const Value tiles = graph_.reshape(
        x, {flat[0], mixer->value_heads / mixer->key_heads, mixer->key_heads, mixer->value_size});
    x = graph_.reshape(graph_.cast(graph_.permute(tiles, {0, 2, 1, 3}), DType::kF32), flat);
  }
  return known = graph_.hadamard(flip_signs(x), spec_.rotation->size);
}

Value ModelBuilder::flip_signs(Value x) {
  if (!spec_.rotation || spec_.rotation->signs.empty() || !x) return x;
  const std::int64_t width = shape(x).row_size();
  const auto found = spec_.rotation->signs.find(width);
  if (found == spec_.rotation->signs.end()) {
    fail(error(StatusCode::kBadData, "prism.hadamard.sign_widths lacks the width {}. {}", width,
               formats::kUseAnotherConversion));
    return x;
  }
  const auto fill = [signs = found->second](std::span<float> values) {
    std::ranges::copy(signs, values.begin());
    return Status();
  };
  return graph_.mul(x, derived_weight(formats::generated(fmt::format("{} signs", width), {width}, fill)));
}

/// NVFP4 and FP8 have too little range of their own, so each matrix has a factor. `input_scale` is for
/// hardware that rounds activations to those types, which Keel never does.
Value ModelBuilder::apply_scale(const Product& product, Value result) {
  const std::int64_t count = product.experts ? shape(product.weight)[0] : 1;
  if (has(product.name + ".input_scale")) claim(product.name + ".input_scale", {count});
  const formats::TensorInfo* tensor = file_.find(full(product.name + ".scale"));
  // A family may have used a tensor of that name in its own way.
  if (tensor == nullptr || claimed_.contains(tensor)) return result;
  const Value scales = weight(product.name + ".scale", {count});
  if (!product.experts) return graph_.mul(result, scales);
  return graph_.mul(result, graph_.gather_within(graph_.reshape(scales, {1, count, 1}), product.experts));
}

Status ModelBuilder::check_all_rotated() const {
  if (!spec_.rotation) return {};
  for (const std::string& name : spec_.rotation->matrices) {
    if (multiplied_.contains(name) || is_skipped(spec_, name)) continue;
    return error(StatusCode::kUnsupported,
                 "prism.hadamard.weight_names lists {}, which is no matrix that Keel can rotate. {}",
                 printable(name), formats::kUseAnotherConversion);
  }
  return {};
}

}  // namespace keel::models
