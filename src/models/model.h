#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "formats/model_file.h"
#include "keel/base/host_buffer.h"
#include "keel/engine/adapter_options.h"
#include "keel/graph/graph.h"
#include "models/adapter.h"
#include "models/forward_pass.h"
#include "models/spec.h"

namespace keel::models {

struct Architecture;

/// A model that Keel can run: its hyperparameters make sense, and its file holds exactly the tensors
/// that its architecture uses, in the right shapes and in known types.
class Model {
 public:
  /// Reads no weights. A failure names the file.
  static Result<Model> create(formats::ModelFile file);
  /// The MTP head of the model that `spec` describes, from that model's file or from a file of its own.
  static Result<Model> create_prediction_head(const formats::ModelFile& file, const ModelSpec& spec);

  /// Opens adapters, and checks that they fit. Every later forward pass applies them.
  Status add_adapters(std::span<const AdapterOptions> adapters);
  std::span<const Adapter> adapters() const { return adapters_; }
  /// Every later forward pass reports the inputs of its layers' products.
  void observe(InputObserver observer) { observer_ = std::move(observer); }
  /// Fails if a file of the model or of an adapter has changed.
  Status verify() const;

  const formats::ModelFile& file() const { return file_; }
  const ModelSpec& spec() const { return spec_; }
  bool is_prediction_head() const { return spec_.is_prediction_head; }

  /// Fails for a model that only embeds or reranks.
  Status check_generates() const;
  Result<ForwardPass> forward_pass(const Capacity& capacity) const;
  /// Only its graph.
  Result<Graph> graph(const Capacity& capacity) const;

  /// The canonical bytes of one of the graph's weights. Fits `exec::WeightSource`.
  Result<HostBuffer> weight(const Node& node) const;

  /// Some of its rows, without reading the others. A vector is one row.
  Result<HostBuffer> weight_rows(const Node& node, std::int64_t first, std::int64_t count) const;

  /// Stands for the bytes that `weight` gives, as `StorageRequest::origin` asks.
  std::string weight_origin(const Node& node) const;

  /// Takes the checksums with which the files may be touched later. It never waits, and spares the disk, if
  /// the model is larger than the memory or has gigabytes of tables that are read by row.
  void remember_contents(bool waits) const;

  /// Over the file's tensors that decoding uses, as llama-bench counts them.
  std::uint64_t weight_bytes() const;
  std::uint64_t parameter_count() const;

 private:
  Model(formats::ModelFile file, const Architecture& architecture, ModelSpec spec)
      : file_(std::move(file)), architecture_(&architecture), spec_(std::move(spec)) {}

  /// Builds a forward pass, which checks them, and keeps what is the same for all passes.
  Status check_tensors();

  formats::ModelFile file_;
  const Architecture* architecture_;
  ModelSpec spec_;
  std::vector<Adapter> adapters_;
  InputObserver observer_;
  decltype(ForwardPass::derived_weights) derived_weights_;
  std::uint64_t table_bytes_ = 0;
};

}  // namespace keel::models
