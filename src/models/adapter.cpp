#include "models/adapter.h"

#include <filesystem>

#include "base/errors.h"
#include "formats/assembled.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/reader.h"
#include "models/hf/peft.h"
#include "models/settings.h"

namespace keel::models {
namespace {

Result<float> read_alpha(const formats::Metadata& metadata, const ModelSpec& model) {
  KEEL_ASSIGN(const std::string_view type, metadata.string("general.type", "model"));
  if (type != "adapter")
    return Status(kInvalid, "this is no LoRA adapter. Give a GGUF adapter or a PEFT folder.");
  KEEL_ASSIGN(const std::string_view architecture, metadata.string("general.architecture"));
  if (architecture != model.architecture) {
    return error(kInvalid,
                 "this adapter is for a {} model, and not for {}. Give the model that it was trained on.",
                 printable(architecture), model.architecture);
  }
  Settings keys(metadata, "adapter.");
  keys.refuse(keys.text("type", "") != "lora", "type", "that kind of adapter");
  const float alpha = keys.nonzero("lora.alpha", 0);
  constexpr InertKey kInert[] = {{"lora.task_name", "", ""},
                                 {"lora.prompt_prefix", "", ""},
                                 {"alora.", "-", "adapters that start at an invocation (aLoRA)"}};
  keys.refuse_unread("", kInert);
  KEEL_TRY(keys.status());
  return alpha;
}

Result<Adapter> read_gguf_adapter(const formats::ModelFile& file, const ModelSpec& model) {
  constexpr std::size_t kEnding = std::string_view(".lora_a").size();
  KEEL_ASSIGN(const float alpha, read_alpha(file.metadata(), model));
  Adapter adapter{file.path(), file.origin().files};
  for (const formats::TensorInfo& tensor : file.tensors()) {
    if (!tensor.name.ends_with(".lora_a") && !tensor.name.ends_with(".lora_b")) {
      return error(StatusCode::kUnsupported,
                   "the adapter replaces tensor {}, and Keel applies only changes of low rank. "
                   "Merge it into its base model.",
                   printable(tensor.name));
    }
    const std::string matrix = tensor.name.substr(0, tensor.name.size() - kEnding);
    const formats::TensorInfo* a = file.find(matrix + ".lora_a");
    const formats::TensorInfo* b = file.find(matrix + ".lora_b");
    if (a == nullptr || b == nullptr) {
      return error(StatusCode::kBadData, "tensor {} lacks its partner. Convert the adapter again.",
                   printable(tensor.name));
    }
    KEEL_TRY(tensor.type().status());
    const float factor = alpha == 0 ? 1 : alpha / static_cast<float>(b->shape.row_size());
    KEEL_ASSIGN(formats::TensorInfo scaled,
                formats::each_value(*b, [=](float value) { return value * factor; }));
    adapter.changes[matrix] = {*a, std::move(scaled)};
  }
  KEEL_TRY(file.origin().damage);
  return adapter;
}

/// The first row that differs by more than quantizing explains. Rows of nearly zero round to anything.
Result<std::optional<std::int64_t>> find_other_row(const formats::TensorInfo& one,
                                                   const formats::TensorInfo& other) {
  constexpr std::int64_t kStep = 256;
  constexpr double kMostShare = 0.25;
  constexpr double kLeastSquare = 1e-8;
  const std::int64_t width = one.shape.row_size();
  for (std::int64_t first = 0; first < one.shape[0]; first += kStep) {
    const auto read = [&](const formats::TensorInfo& tensor) -> Result<std::vector<float>> {
      KEEL_ASSIGN(const formats::TensorInfo rows,
                  formats::pick_rows(tensor, {{first, std::min(kStep, one.shape[0] - first)}}));
      return formats::read_floats(rows);
    };
    KEEL_ASSIGN(const std::vector<float> a, read(one));
    KEEL_ASSIGN(const std::vector<float> b, read(other));
    for (std::int64_t row = 0; row < std::ssize(a) / width; ++row) {
      double excess = 0;
      for (std::int64_t i = row * width; i < (row + 1) * width; ++i)
        excess += (a[i] - b[i]) * (a[i] - b[i]) - kMostShare * a[i] * a[i] - kLeastSquare;
      if (excess > 0) return std::optional(first + row);
    }
  }
  return std::optional<std::int64_t>();
}

}  // namespace

Status Adapter::check_copies(const formats::ModelFile& file) const {
  for (const formats::TensorInfo& copy : copies) {
    const formats::TensorInfo* own = file.find(copy.name);
    if (own == nullptr) own = file.find("token_embd.weight");
    if (own == nullptr || own->shape != copy.shape) continue;  // The builder reports that.
    KEEL_ASSIGN(const std::optional<std::int64_t> token, find_other_row(copy, *own));
    if (!token) continue;
    return error(
        StatusCode::kUnsupported,
        "the adapter {} has its own {}, which differs from the model's for token {}. Merge it into its "
        "base model with PEFT's merge_and_unload.",
        path, copy.name, *token);
  }
  return {};
}

Result<Adapter> Adapter::open(const std::string& path, const ModelSpec& model) {
  Result<Adapter> adapter = Adapter();
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    adapter = open_peft_folder(path, model);
  } else {
    KEEL_ASSIGN(const formats::ModelFile file, formats::open_gguf(path));
    adapter = read_gguf_adapter(file, model);
  }
  KEEL_TRY(adapter.status().within(path));
  if (adapter->changes.empty())
    return error(StatusCode::kBadData, "{}: the adapter changes no matrix of a text model", path);
  return adapter;
}

}  // namespace keel::models
