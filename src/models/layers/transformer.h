#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "formats/model_file.h"
#include "keel/graph/builder.h"
#include "models/hyperparameters.h"

namespace keel::models {

/// The weights that no file holds: `Rope::frequencies`, divided by the file's factors if it has any; the same
/// with LongRoPE's long factors; and those of the sliding window.
inline constexpr std::string_view kRopeFrequencies = "rope.frequencies";
inline constexpr std::string_view kLongRopeFrequencies = "rope.long_frequencies";
inline constexpr std::string_view kWindowRopeFrequencies = "rope.window_frequencies";

/// The pieces that an architecture puts its forward pass together from.
///
/// Each piece checks the tensors that it uses against the file. As in GraphBuilder, the first failure
/// sticks until `finish`. Inside a layer, a name such as "attn_q" stands for `blk.N.attn_q`.
class Transformer {
 public:
  /// Each is [tokens, heads, head size].
  struct Qkv {
    Value q;
    Value k;
    Value v;
  };

  using Gate = std::function<Value(GraphBuilder& graph, Value gate, Value up)>;

  Transformer(const formats::ModelFile& file, const Hyperparameters& model, const Capacity& capacity);

  /// Without this, a projection has a bias if the file does.
  void require_biases() { biases_required_ = true; }
  /// `ffn_up` holds the gate's rows, and then its own.
  void fuse_gate_and_up() { gate_is_fused_ = true; }
  /// The results of attention and of the feed-forward network get these RMS norms before they are added.
  void norm_branches(std::string_view attention, std::string_view ffn) {
    attention_branch_norm_ = attention;
    ffn_branch_norm_ = ffn;
  }

  Value embed_tokens();
  Value add_learned_positions(Value x);

  /// Enters the next layer. False after the last one, and after a failure.
  bool next_layer();

  Value rms_norm(Value x, std::string_view name);
  Value layer_norm(Value x, std::string_view name);

  /// From three matrices, or from a fused one.
  Qkv project_qkv(Value x);
  /// An RMS norm on each head of q and of k.
  Qkv norm_heads(const Qkv& heads);
  Qkv rotate(const Qkv& heads);
  Value sinks() { return weight("attn_sinks.weight", {model_.heads}); }
  /// Stores k and v in the cache, attends, projects, and adds the result to x. In the last layer only
  /// the rows whose logits are wanted go on.
  Value add_attention(Value x, const Qkv& heads, Value sinks = {});

  /// x + down(activation(gate(normed)) * up(normed)), or the same through experts if the model has them.
  Value add_gated_ffn(Value x, Value normed, Activation activation);
  /// x + the chosen experts' down(combine(gate(normed), up(normed))), each times its share.
  Value add_experts(Value x, Value normed, const Gate& combine);
  /// x + down(activation(up(normed)))
  Value add_ffn(Value x, Value normed, Activation activation);

  /// Through `output`, or through the token embedding if the file has none.
  Value logits(Value normed);

  /// The graph, or the first failure. A tensor of the file that no piece asked for is one.
  Result<Graph> finish(Value output);

 private:
  std::string full(std::string_view name) const { return prefix_ + std::string(name); }
  bool has(std::string_view name) const { return file_.find(full(name)) != nullptr; }
  Value named(Value value, std::string_view name) { return graph_.name(value, full(name)); }

  /// The tensor's type, if the file has it in this shape.
  Result<DType> claim(const std::string& name, const Shape& shape);
  /// A vector is F32 whatever the file holds.
  Value weight(std::string_view name, const Shape& shape);
  Value multiply(Value x, const std::string& name, std::int64_t width);
  Value add_bias(Value x, const std::string& name);
  Value project(Value x, const std::string& name, std::int64_t width);
  Value scaled(Value x, float factor);
  Value add_branch(Value x, Value branch, std::string_view norm, std::string_view name);
  void declare_frequencies();
  /// Each token's experts, and their routing weights.
  std::pair<Value, Value> route(Value normed);
  Value multiply_experts(Value x, Value experts, const std::string& name, std::int64_t width);
  /// [tokens, experts used, width]
  Value expert_biases(Value experts, const std::string& name, std::int64_t width);
  Value store_in_cache(Value rows, DType dtype, std::string_view name);

  const formats::ModelFile& file_;
  const Hyperparameters& model_;
  Capacity capacity_;
  GraphBuilder graph_;
  Status status_;
  std::set<const formats::TensorInfo*> claimed_;
  bool biases_required_ = false;
  bool gate_is_fused_ = false;
  std::string_view attention_branch_norm_;
  std::string_view ffn_branch_norm_;
  std::int64_t layer_ = -1;
  std::string prefix_;

  Value tokens_;
  Value positions_;
  Value slots_;
  Value ranges_;
  Value output_rows_;
  Value window_ranges_;
  Value token_embedding_;
  Value frequencies_;
  Value window_frequencies_;
};

}  // namespace keel::models
