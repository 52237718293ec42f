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

bool has_projection(const HfLayout* layout) {
  for (; layout != nullptr; layout = layout->base) {
    if (std::ranges::count(layout->modules, "nextn.eh_proj", &HfModule::gguf_name) > 0) return true;
  }
  return false;
}

}  // namespace

void import_hf_prediction_head(std::vector<formats::TensorInfo>& saved, HfConfig& config) {
  constexpr std::string_view kFirstLayer = "layers.0.";
  const bool keeps =
      has_projection(config.layout) && std::ranges::any_of(saved, [](const formats::TensorInfo& tensor) {
        return name_in_head(tensor.name) == "fc.weight";
      });
  std::erase_if(saved, [&](const formats::TensorInfo& tensor) {
    const std::string_view name = name_in_head(tensor.name);
    return !name.empty() && (!keeps || (name.starts_with("layers.") && !name.starts_with(kFirstLayer)));
  });
  if (!keeps) return;

  ModelSpec& model = config.description.spec;
  for (formats::TensorInfo& tensor : saved) {
    std::string_view name = name_in_head(tensor.name);
    if (name.empty()) continue;
    if (name.starts_with(kFirstLayer)) name.remove_prefix(kFirstLayer.size());
    tensor.name = fmt::format("{}{}.{}", config.layout->layers, model.layers.size(),
                              name == "norm.weight" ? "head_norm.weight" : name);
  }
  model.prediction_layers = 1;
  config.imported.set_count("nextn_predict_layers", 1);
  config.imported.set_count("block_count", std::ssize(model.layers) + 1);
  std::vector<std::uint8_t> recurrent(model.layers.size() + 1);
  for (std::size_t i = 0; i < model.layers.size(); ++i)
    recurrent[i] = model.layers[i].find<AttentionSpec>() == nullptr ? 1 : 0;
  config.imported.set("attention.recurrent_layers",
                      {formats::ValueType::kBool, true, std::as_bytes(std::span(recurrent))});
}

}  // namespace keel::models
