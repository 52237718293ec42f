#include "models/layers/residual.h"

#include "models/layers/norms.h"

namespace keel::models {
namespace {

Value scaled(ModelBuilder& b, Value x, float factor) { return factor == 1 ? x : b.graph().scale(x, factor); }

Value add_branch(ModelBuilder& b, Value x, Value branch, std::string_view norm) {
  if (!norm.empty()) branch = rms_norm(b, branch, norm);
  return b.graph().add(x, scaled(b, branch, b.spec().residual_scale));
}

}  // namespace

Embedding embed_tokens(ModelBuilder& b) {
  const Value tokens = b.input(Input::kTokens);
  const Value table = b.weight("token_embd.weight", {b.spec().vocab_size, b.spec().hidden_size});
  return {b.named(scaled(b, b.look_up(table, tokens), b.spec().embedding_scale), "embedding"), table};
}

Value add_learned_positions(ModelBuilder& b, Value x) {
  const Value table = b.weight("position_embd.weight", {b.spec().context_length, b.spec().hidden_size});
  return b.graph().add(x, b.named(b.graph().gather_rows(table, b.input(Input::kPositions)), "position_embd"));
}

Value project_heads(ModelBuilder& b, Value heads, const std::string& matrix) {
  if (b.is_last_layer()) b.drop_unwanted_rows();
  heads = b.wanted(heads, "attn_wanted");
  const Shape shape = b.shape(heads);
  return b.linear(b.graph().reshape(heads, {shape[0], shape[1] * shape[2]}), matrix, b.spec().hidden_size);
}

Value add_mixer(ModelBuilder& b, Value x, Value heads, const std::string& matrix, std::string_view norm) {
  if (b.is_last_layer()) b.drop_unwanted_rows();
  x = b.wanted(x);  // Before the product, which a backend may then fuse with the addition.
  return b.named(add_branch(b, x, project_heads(b, heads, matrix), norm), "attn_out");
}

Value add_ffn(ModelBuilder& b, Value x, Value branch, std::string_view norm) {
  return b.named(add_branch(b, x, branch, norm), "ffn_out");
}

Value logits(ModelBuilder& b, Value normed, Value table) {
  if (b.capacity().packs_texts) {
    if (b.has("output.weight")) b.claim("output.weight", b.shape(table));
    if (b.has("output.bias")) b.claim("output.bias", {b.spec().vocab_size});
    return normed;
  }
  const ModelSpec& spec = b.spec();
  b.offer_hidden(normed);
  b.drop_unwanted_rows(true);
  normed = b.wanted(normed, "hidden_wanted");
  // Scaling before the product touches `hidden_size` values per row, not `vocab_size`.
  Value result = b.named(b.multiply_by_head(scaled(b, normed, spec.logit_scale), table), "logits");
  if (b.has("output.bias")) result = b.add_bias(result, "output");
  return spec.logit_cap > 0 ? b.named(b.graph().soft_cap(result, spec.logit_cap), "logits_capped") : result;
}

}  // namespace keel::models
