#include "models/prediction_head.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "formats/assembled.h"
#include "models/layers/norms.h"

namespace keel::models {
namespace {

constexpr std::string_view kJointProjection = "nextn.eh_proj.weight";
/// A head may have its own in place of each of the model's.
constexpr std::pair<std::string_view, std::string_view> kHeadOverrides[] = {
    {"nextn.embed_tokens.weight", "token_embd.weight"},
    {"nextn.shared_head_norm.weight", "output_norm.weight"},
    {"nextn.shared_head_head.weight", "output.weight"},
    {"nextn.shared_head_head.scale", "output.scale"}};

std::string prefix_of_head(const ModelSpec& model) { return fmt::format("blk.{}.", model.layers.size()); }

/// The projection takes the embedding and the hidden state side by side, which is the sum of two products.
Status split_projection(formats::TensorInfo joint, std::int64_t size,
                        std::map<std::string, formats::TensorInfo>& out) {
  if (joint.shape != Shape{size, 2 * size}) {
    return error(StatusCode::kBadData, "tensor {} has the wrong shape: {}. {}", joint.name,
                 to_string(joint.shape), formats::kUseAnotherConversion);
  }
  KEEL_ASSIGN(const TensorType type, joint.type());
  if (size % info(type.dtype).block_size != 0) {
    KEEL_ASSIGN(joint, formats::each_value(joint, [](float value) { return value; }));
  }
  KEEL_ASSIGN(out["nextn.e_proj.weight"], formats::pick_columns(joint, {{0, size}}));
  KEEL_ASSIGN(out["nextn.h_proj.weight"], formats::pick_columns(joint, {{size, size}}));
  return {};
}

/// Keeps the matrices that the head has, under the names that they have there.
void rename_rotated(const formats::ModelFile& file, const std::string& prefix, Rotation& rotation) {
  const bool has_own_output = file.find(prefix + "nextn.shared_head_head.weight") != nullptr;
  if (file.find(prefix + "nextn.embed_tokens.weight") != nullptr) rotation.has_embedding = false;
  for (const std::string& name : std::exchange(rotation.matrices, {})) {
    if (name.starts_with(prefix)) rotation.matrices.insert("blk.0." + name.substr(prefix.size()));
    if (!has_own_output &&
        (name == "output.weight" || (name == "token_embd.weight" && rotation.has_embedding)))
      rotation.matrices.insert(name);
  }
}

}  // namespace

void set_aside_prediction_layers(Settings& keys, ModelSpec& model) {
  model.prediction_layers = keys.count_or("nextn_predict_layers", 0);
  keys.require(model.prediction_layers < std::ssize(model.layers), "nextn_predict_layers",
               "must be less than the number of layers");
  if (keys.status().ok())
    model.layers.resize(model.layers.size() - static_cast<std::size_t>(model.prediction_layers));
}

bool has_prediction_head(const formats::ModelFile& file, const ModelSpec& model) {
  return model.runs_prediction_head && model.prediction_layers > 0 &&
         !std::ranges::all_of(model.layers, &LayerSpec::is_recurrent) &&
         file.find(prefix_of_head(model) + std::string(kJointProjection)) != nullptr;
}

bool is_only_prediction_head(const formats::ModelFile& file) {
  const auto is_projection = [](const formats::TensorInfo& tensor) {
    return tensor.name.ends_with(kJointProjection);
  };
  return file.find("blk.0.attn_norm.weight") == nullptr && std::ranges::any_of(file.tensors(), is_projection);
}

Result<formats::ModelFile> extract_prediction_head(const formats::ModelFile& file, const ModelSpec& model) {
  const std::string prefix = prefix_of_head(model);
  std::map<std::string, formats::TensorInfo> picked;
  for (const auto& [own, shared] : kHeadOverrides) {
    if (const formats::TensorInfo* tensor = file.find(shared)) picked[std::string(shared)] = *tensor;
  }
  if (file.find(prefix + "nextn.shared_head_head.weight") != nullptr) picked.erase("output.scale");
  for (const formats::TensorInfo& tensor : file.tensors()) {
    if (tensor.name.starts_with("rope_")) picked[tensor.name] = tensor;
    if (!tensor.name.starts_with(prefix) || tensor.name.ends_with(".input_scale")) continue;
    const std::string name = tensor.name.substr(prefix.size());
    const auto* const replaced =
        std::ranges::find(kHeadOverrides, name, [](const auto& names) { return names.first; });
    if (name == kJointProjection) {
      KEEL_TRY(split_projection(tensor, model.hidden_size, picked));
    } else if (name == "nextn.eh_proj.scale") {
      picked["nextn.e_proj.scale"] = picked["nextn.h_proj.scale"] = tensor;
    } else if (replaced != std::end(kHeadOverrides)) {
      picked[std::string(replaced->second)] = tensor;
    } else {
      picked[name.starts_with("nextn.") ? name : "blk.0." + name] = tensor;
    }
  }
  std::vector<formats::TensorInfo> tensors;
  for (auto& [name, tensor] : picked) tensors.emplace_back(std::move(tensor)).name = name;
  return formats::ModelFile::create(file.origin(), {}, std::move(tensors));
}

ModelSpec describe_prediction_head(const formats::ModelFile& file, ModelSpec model) {
  if (model.rotation) rename_rotated(file, prefix_of_head(model), *model.rotation);
  model.layers = {
      {std::ranges::find_if_not(model.layers, &LayerSpec::is_recurrent)->mixer, model.layers.back().ffn}};
  model.prediction_layers = 0;
  model.is_prediction_head = true;
  return model;
}

Value join_hidden_states(ModelBuilder& b, Value embedded) {
  if (!b.spec().is_prediction_head) return embedded;
  const std::int64_t size = b.spec().hidden_size;
  const Value token = b.multiply(rms_norm(b, embedded, "nextn.enorm"), "nextn.e_proj", size);
  const Value hidden = b.multiply(rms_norm(b, b.input(Input::kHidden), "nextn.hnorm"), "nextn.h_proj", size);
  return b.named(b.graph().add(token, hidden), "nextn.joined");
}

}  // namespace keel::models
