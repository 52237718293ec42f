#include "models/hf/prediction_head.h"

#include <fmt/core.h>

#include <algorithm>

namespace keel::models {
namespace {

/// The name after `mtp.`, or nothing for a tensor of the model itself.
std::string_view name_in_head(std::string_view name) {
  for (const std::string_view prefix : {"mtp.", "model.mtp."}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return "";
}

/// Gives the tensors `mtp.*` the names of a layer after the last, or drops them.
void rename_separate_head(std::vector<formats::TensorInfo>& saved, const HfConfig& config) {
  constexpr std::string_view kFirstLayer = "layers.0.";
  const bool keeps = config.description.spec.runs_prediction_head &&
                     std::ranges::any_of(saved, [](const formats::TensorInfo& tensor) {
                       return name_in_head(tensor.name) == "fc.weight";
                     });
  std::erase_if(saved, [&](const formats::TensorInfo& tensor) {
    const std::string_view name = name_in_head(tensor.name);
    return !name.empty() && (!keeps || (name.starts_with("layers.") && !name.starts_with(kFirstLayer)));
  });
  if (!keeps) return;

  const ModelSpec& model = config.description.spec;
  for (formats::TensorInfo& tensor : saved) {
    std::string_view name = name_in_head(tensor.name);
    if (name.empty()) continue;
    if (name.starts_with(kFirstLayer)) name.remove_prefix(kFirstLayer.size());
    tensor.name = fmt::format("{}{}.{}", config.layout->layers, model.layers.size(),
                              name == "norm.weight" ? "head_norm.weight" : name);
  }
}

bool holds_projection(const std::vector<formats::TensorInfo>& saved, const HfLayout& layout,
                      std::int64_t layer) {
  const std::string own = fmt::format("{}{}.eh_proj.weight", layout.layers, layer);
  const std::string renamed = fmt::format("{}{}.fc.weight", layout.layers, layer);
  return std::ranges::any_of(saved, [&](const formats::TensorInfo& tensor) {
    return tensor.name.ends_with(own) || tensor.name == renamed;
  });
}

}  // namespace

void import_hf_prediction_head(std::vector<formats::TensorInfo>& saved, HfConfig& config) {
  constexpr std::int64_t kMostHeads = 16;
  rename_separate_head(saved, config);
  ModelSpec& model = config.description.spec;
  const std::int64_t layers = std::ssize(model.layers);
  std::int64_t heads = 0;
  while (model.runs_prediction_head && heads < kMostHeads &&
         holds_projection(saved, *config.layout, layers + heads))
    ++heads;
  if (heads == 0) return;
  model.prediction_layers = heads;
  config.imported.set_count("nextn_predict_layers", heads);
  config.imported.set_count("block_count", layers + heads);
  if (!config.imported.metadata.contains(config.imported.prefix + "ssm.conv_kernel")) return;
  config.imported.set_flags("attention.recurrent_layers", layers + heads, [&](std::int64_t layer) {
    return layer < layers && model.layers[layer].is_recurrent();
  });
}

}  // namespace keel::models
