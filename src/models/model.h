#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "formats/model_file.h"
#include "keel/base/host_buffer.h"
#include "keel/graph/graph.h"
#include "models/hyperparameters.h"

namespace keel::models {

struct Architecture;

/// A model that Keel can run: its hyperparameters make sense, and its file holds exactly the tensors
/// that its architecture uses, in the right shapes and in known types.
class Model {
 public:
  /// Reads no weights. A failure names the file.
  static Result<Model> create(formats::ModelFile file);

  const formats::ModelFile& file() const { return file_; }
  const Hyperparameters& hyperparameters() const { return hyperparameters_; }

  /// The forward pass. Graphs for the same length and cache have the same weights and state.
  ///
  /// Extent 0 is the tokens T, and extent 1 the outputs O. The inputs are I32, in this order:
  /// - `tokens` [T] and `positions` [T];
  /// - `slots` [T]: where each token's key and value go in the cache;
  /// - `ranges` [T, 2]: the slots [begin, end) that each token sees;
  /// - `output_rows` [O]: the tokens whose logits are wanted;
  /// - `window_ranges` [T, 2], if the model has a sliding window: the last slots of `ranges`, which are in
  /// it. The state is `blk.N.k_cache` and `blk.N.v_cache`, each [cache_slots, kv_heads, head_size]. The one
  /// output is the logits, F32 [O, vocab_size].
  Result<Graph> graph(const Capacity& capacity) const;

  /// The canonical bytes of one of the graph's weights. Fits `exec::WeightSource`.
  Result<HostBuffer> weight(const Node& node) const;

  /// Some of its rows, without reading the others. A vector is one row.
  Result<HostBuffer> weight_rows(const Node& node, std::int64_t first, std::int64_t count) const;

  /// Stands for the bytes that `weight` gives, as `StorageRequest::origin` asks.
  std::string weight_origin(const Node& node) const;

  /// Over the file's tensors for text, as llama-bench counts them.
  std::uint64_t weight_bytes() const;
  std::uint64_t parameter_count() const;

 private:
  Model(formats::ModelFile file, const Architecture& architecture, Hyperparameters hyperparameters)
      : file_(std::move(file)), architecture_(&architecture), hyperparameters_(std::move(hyperparameters)) {}

  formats::ModelFile file_;
  const Architecture* architecture_;
  Hyperparameters hyperparameters_;
};

}  // namespace keel::models
