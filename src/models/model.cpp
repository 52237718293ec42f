#include "models/model.h"

#include <cmath>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/assembled.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "keel/base/version.h"
#include "models/architecture.h"
#include "models/embedding.h"
#include "models/layers/attention.h"
#include "models/layers/rope.h"
#include "models/prediction_head.h"
#include "models/variants.h"
#include "os/host.h"

namespace keel::models {

Result<Model> Model::create(formats::ModelFile file) {
  Result<Description> description = describe_model(file.metadata());
  if (file.tensors().empty() && description.status().code() != StatusCode::kUnsupported) {
    return error(StatusCode::kBadData,
                 "{} holds no tensors: a vocabulary-only file can tokenize, but not run. Give a file with "
                 "the model's weights.",
                 file.path());
  }
  KEEL_TRY(description.status().within(file.path()));
  KEEL_TRY(settle_embedding(file, description->spec).within(file.path()));
  KEEL_ASSIGN(formats::ModelFile stacked, stack_experts(std::move(file)));
  Model model(std::move(stacked), *description->architecture, std::move(description->spec));
  KEEL_TRY(model.check_tensors());
  KEEL_TRY(model.file().origin().damage);
  if (!model.spec_.short_context_cause.empty())
    log_message(LogLevel::kWarning, model.spec_.short_context_cause);
  return model;
}

Result<Model> Model::create_prediction_head(const formats::ModelFile& file, const ModelSpec& spec) {
  Result<Description> description = describe_model(file.metadata());
  KEEL_TRY(description.status().within(file.path()));
  const ModelSpec& own = description->spec;
  if (!has_prediction_head(file, own) || own.architecture != spec.architecture ||
      own.hidden_size != spec.hidden_size || own.vocab_size != spec.vocab_size) {
    return error(kInvalid, "{} holds no MTP head for a {} model with a hidden size of {} and {} tokens",
                 file.path(), spec.architecture, spec.hidden_size, spec.vocab_size);
  }
  Result<formats::ModelFile> tensors = extract_prediction_head(file, own);
  KEEL_TRY(tensors.status().within(file.path()));
  Model head(*std::move(tensors), *description->architecture, describe_prediction_head(file, own));
  KEEL_TRY(head.check_tensors());
  KEEL_TRY(file.origin().damage);
  return head;
}

Status Model::add_adapters(std::span<const AdapterOptions> adapters) {
  for (const auto& [path, scale] : adapters) {
    if (!std::isfinite(scale))
      return error(kInvalid, "the scale of the adapter {} must be a finite number", path);
    KEEL_ASSIGN(Adapter adapter, Adapter::open(path, spec_));
    KEEL_TRY(adapter.check_copies(file_));
    adapter.scale = scale;
    adapters_.push_back(std::move(adapter));
  }
  return adapters.empty() ? Status() : check_tensors();
}

Status Model::verify() const {
  for (const Adapter& adapter : adapters_) {
    for (const MappedFile& file : adapter.files) KEEL_TRY(file.verify());
  }
  return file_.verify();
}

Status Model::check_generates() const {
  if (!spec_.embedding) return {};
  return error(StatusCode::kUnsupported, "this is {} ({}), which generates no text",
               spec_.embedding->reranks ? "a reranker" : "an embedding model", spec_.architecture)
      .with_cause(Cause::kEmbeddingModel);
}

Status Model::check_tensors() {
  KEEL_ASSIGN(ForwardPass pass, forward_pass({.packs_texts = spec_.embedding.has_value()}));
  derived_weights_ = std::move(pass.derived_weights);
  table_bytes_ = pass.table_bytes;
  if (file_.find(kLongRopeFactors) == nullptr) return {};
  KEEL_ASSIGN(pass,
              forward_pass({.length = Settings::kMaxCount + 1, .packs_texts = spec_.embedding.has_value()}));
  derived_weights_.merge(pass.derived_weights);
  return {};
}

void Model::remember_contents(bool waits) const {
  constexpr std::uint64_t kMostTableBytes = std::uint64_t{4} << 30;
  const bool is_partly_read = table_bytes_ > kMostTableBytes || weight_bytes() > host_memory().total;
  const ChecksumPace pace = is_partly_read ? ChecksumPace::kGentle
                            : waits        ? ChecksumPace::kNow
                                           : ChecksumPace::kBackground;
  for (const MappedFile& file : file_.origin().files) file.remember_contents(pace);
  for (const Adapter& adapter : adapters_) {
    for (const MappedFile& file : adapter.files) file.remember_contents(pace);
  }
}

Result<ForwardPass> Model::forward_pass(const Capacity& capacity) const {
  if (!capacity.packs_texts) KEEL_TRY(check_generates());
  ModelBuilder builder(file_, spec_, capacity, adapters_);
  builder.observe(observer_);
  claim_rope_factors(builder);
  claim_embedding_head(builder);
  Result<ForwardPass> pass = builder.finish(architecture_->forward(builder));
  KEEL_TRY(pass.status().within(file_.path()));
  return pass;
}

Result<Graph> Model::graph(const Capacity& capacity) const {
  KEEL_ASSIGN(ForwardPass pass, forward_pass(capacity));
  return std::move(pass.graph);
}

Result<HostBuffer> Model::weight(const Node& node) const {
  if (derived_weights_.contains(node.name)) return weight_rows(node, 0, node.type.shape.row_count());
  const formats::TensorInfo* tensor = file_.find(node.name);
  if (tensor == nullptr) {
    return error(StatusCode::kNotFound, "{} has no weight {}", file_.path(), printable(node.name));
  }
  if (dtype_from_id(tensor->type_id) == node.type.dtype) return file_.read(*tensor);
  KEEL_ASSIGN(const std::vector<float> values, formats::read_floats(*tensor));
  return HostBuffer::copy_of(std::as_bytes(std::span(values)));
}

Result<HostBuffer> Model::weight_rows(const Node& node, std::int64_t first, std::int64_t count) const {
  if (const auto derived = derived_weights_.find(node.name); derived != derived_weights_.end()) {
    Result<HostBuffer> rows = formats::read_rows(derived->second, first, count);
    if (!rows.ok()) KEEL_TRY(file_.verify());
    KEEL_TRY(rows.status().within(file_.path()));
    return rows;
  }
  const formats::TensorInfo* tensor = file_.find(node.name);
  if (tensor == nullptr || node.type.shape.rank() == 1) return weight(node);
  if (dtype_from_id(tensor->type_id) == node.type.dtype) return formats::read_rows(*tensor, first, count);
  KEEL_ASSIGN(const HostBuffer widened, weight(node));
  const std::size_t row_bytes = node.type.row_bytes();
  return widened.slice(static_cast<std::size_t>(first) * row_bytes,
                       static_cast<std::size_t>(count) * row_bytes);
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
    total += is_skipped(spec_, tensor.name) ? 0 : tensor.bytes;
  return total;
}

std::uint64_t Model::parameter_count() const {
  std::uint64_t total = 0;
  for (const formats::TensorInfo& tensor : file_.tensors())
    total += is_skipped(spec_, tensor.name) ? 0 : tensor.shape.element_count();
  return total;
}

}  // namespace keel::models
