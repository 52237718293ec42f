#include "models/model.h"

#include <cmath>

#include "base/errors.h"
#include "keel/base/version.h"
#include "models/architecture.h"
#include "models/layers/rope.h"
#include "models/layers/transformer.h"
#include "models/variants.h"
#include "tensor/codecs.h"

namespace keel::models {
namespace {

Result<std::vector<float>> read_floats(const formats::ModelFile& file, const formats::TensorInfo& tensor) {
  KEEL_ASSIGN(const TensorType type, tensor.type());
  KEEL_ASSIGN(const HostBuffer bytes, file.read(tensor));
  std::vector<float> values(static_cast<std::size_t>(type.shape.element_count()));
  dequantize(type.dtype, bytes.data(), values);
  return values;
}

Result<HostBuffer> rope_frequencies(const formats::ModelFile& file, std::vector<float> frequencies,
                                    const formats::TensorInfo* tensor) {
  if (tensor != nullptr) {
    KEEL_ASSIGN(const std::vector<float> factors, read_floats(file, *tensor));
    for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
      frequencies[pair] /= factors[pair];
      if (factors[pair] > 0 && std::isfinite(frequencies[pair])) continue;
      KEEL_TRY(file.verify());
      return error(
          StatusCode::kBadData,
          "{}: tensor {} holds {}, and every factor must be above 0. Download or convert the model again.",
          file.path(), tensor->name, factors[pair]);
    }
  }
  return HostBuffer::copy_of(std::as_bytes(std::span(frequencies)));
}

}  // namespace

Result<Model> Model::create(formats::ModelFile file) {
  Result<Description> description = describe_model(file.metadata());
  if (file.tensors().empty() && description.status().code() != StatusCode::kUnsupported) {
    return error(StatusCode::kBadData,
                 "{} holds no tensors: a vocabulary-only file can tokenize, but not run. Give a file with "
                 "the model's weights.",
                 file.path());
  }
  KEEL_TRY(description.status().within(file.path()));
  KEEL_ASSIGN(formats::ModelFile stacked, stack_experts(std::move(file)));
  Model model(std::move(stacked), *description->architecture, std::move(description->hyperparameters));
  KEEL_TRY(model.graph({}).status());
  KEEL_TRY(model.file().origin().damage);
  return model;
}

Result<Graph> Model::graph(const Capacity& capacity) const {
  Transformer net(file_, hyperparameters_, capacity);
  Result<Graph> graph = net.finish(architecture_->forward(net));
  KEEL_TRY(graph.status().within(file_.path()));
  return graph;
}

Result<HostBuffer> Model::weight(const Node& node) const {
  if (node.name == kWindowRopeFrequencies)
    return rope_frequencies(file_, hyperparameters_.window.frequencies, nullptr);
  if (node.name == kRopeFrequencies || node.name == kLongRopeFrequencies) {
    const formats::TensorInfo* factors =
        file_.find(node.name == kRopeFrequencies ? kShortRopeFactors : kLongRopeFactors);
    return rope_frequencies(file_, hyperparameters_.rope.frequencies,
                            factors != nullptr ? factors : file_.find(kRopeFactors));
  }
  const formats::TensorInfo* tensor = file_.find(node.name);
  if (tensor == nullptr) {
    return error(StatusCode::kNotFound, "{} has no weight {}", file_.path(), printable(node.name));
  }
  if (dtype_from_id(tensor->type_id) == node.type.dtype) return file_.read(*tensor);
  KEEL_ASSIGN(const std::vector<float> values, read_floats(file_, *tensor));
  return HostBuffer::copy_of(std::as_bytes(std::span(values)));
}

Result<HostBuffer> Model::weight_rows(const Node& node, std::int64_t first, std::int64_t count) const {
  const formats::TensorInfo* tensor = file_.find(node.name);
  if (tensor == nullptr || node.type.shape.rank() == 1) return weight(node);
  return formats::read_rows(*tensor, first, count);
}

std::string Model::weight_origin(const Node& node) const {
  const formats::TensorInfo* tensor = file_.find(node.name);
  if (tensor == nullptr || !file_.verify().ok()) return {};
  const formats::StoredTensor& stored = tensor->stored;
  for (const MappedFile& file : file_.origin().files) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(stored.bytes.data()) -
                               reinterpret_cast<std::uintptr_t>(file.buffer().data());
    if (offset >= file.buffer().size() || file.identity().empty()) continue;
    return fmt::format("{} {} {} {} {} {}", KEEL_VERSION, file.identity(), offset, to_string(node.type),
                       stored.transposed, stored.interleaved_run);
  }
  return {};
}

std::uint64_t Model::weight_bytes() const {
  std::uint64_t total = 0;
  for (const formats::TensorInfo& tensor : file_.tensors())
    total += is_of_other_modality(tensor.name) ? 0 : tensor.bytes;
  return total;
}

std::uint64_t Model::parameter_count() const {
  std::uint64_t total = 0;
  for (const formats::TensorInfo& tensor : file_.tensors())
    total += is_of_other_modality(tensor.name) ? 0 : tensor.shape.element_count();
  return total;
}

}  // namespace keel::models
