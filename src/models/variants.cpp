#include "models/variants.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/assembled.h"

namespace keel::models {
namespace {

using formats::TensorInfo;

struct ExpertName {
  std::string stack;
  std::size_t expert = 0;
};

std::optional<ExpertName> parse_expert_name(std::string_view name) {
  const std::vector<std::string_view> parts = split(name, '.');
  if (parts.size() != 5 || parts[0] != "blk" || !parts[2].starts_with("ffn_") || parts[4] != "weight")
    return std::nullopt;
  const std::optional<std::size_t> expert = parse_number<std::size_t>(parts[3]);
  if (!expert) return std::nullopt;
  return ExpertName{fmt::format("blk.{}.{}_exps.weight", parts[1], parts[2]), *expert};
}

Result<TensorInfo> stack_in_order(const std::string& name, const std::map<std::size_t, TensorInfo>& experts) {
  std::vector<TensorInfo> matrices;
  for (const auto& [expert, matrix] : experts) {
    if (expert != matrices.size()) {
      return error(StatusCode::kBadData, "expert {} of tensor {} is missing. {}", matrices.size(),
                   printable(name), formats::kUseAnotherConversion);
    }
    matrices.push_back(matrix);
  }
  KEEL_ASSIGN(TensorInfo stacked, formats::stack(std::move(matrices)));
  stacked.name = name;
  return stacked;
}

}  // namespace

bool is_skipped(const ModelSpec& model, std::string_view name) {
  if (is_of_other_modality(name)) return true;
  const std::vector<std::string_view> parts = split(name, '.');
  if (parts.size() < 3 || parts[0] != "blk") return false;
  const std::int64_t layer = parse_number<std::int64_t>(parts[1]).value_or(0);
  return layer >= std::ssize(model.layers) && layer < std::ssize(model.layers) + model.prediction_layers;
}

Result<formats::ModelFile> stack_experts(formats::ModelFile file) {
  const auto is_one_expert = [](const TensorInfo& tensor) {
    return parse_expert_name(tensor.name).has_value();
  };
  if (std::ranges::none_of(file.tensors(), is_one_expert)) return file;

  std::vector<TensorInfo> tensors;
  std::map<std::string, std::map<std::size_t, TensorInfo>> stacks;
  for (const TensorInfo& tensor : file.tensors()) {
    if (const std::optional<ExpertName> name = parse_expert_name(tensor.name)) {
      stacks[name->stack][name->expert] = tensor;
    } else {
      tensors.push_back(tensor);
    }
  }
  for (const auto& [name, experts] : stacks) {
    Result<TensorInfo> stacked = stack_in_order(name, experts);
    KEEL_TRY(stacked.status().within(file.path()));
    tensors.push_back(*std::move(stacked));
  }
  return formats::ModelFile::create(file.origin(), std::move(file.metadata()), std::move(tensors));
}

}  // namespace keel::models
