#include "models/layers/residual.h"

#include "models/layers/norms.h"

namespace keel::models {
namespace {

Value scaled(ModelBuilder& b, Value x, float factor) { return factor == 1 ? x : b.graph().scale(x, factor); }

bool needs_every_token(const ModelBuilder& b) { return b.capacity().hidden_rows == Dimension::kTokens; }

Value add_branch(ModelBuilder& b, Value x, Value branch, std::string_view norm) {
  if (!norm.empty()) branch = rms_norm(b, branch, norm);
  return b.graph().add(x, scaled(b, branch, b.spec().residual_scale));
}

}  // namespace

Embedding embed_tokens(ModelBuilder& b) {
  const Value tokens = b.input(Input::kTokens);
  const Value table = b.weight("token_embd.weight", {b.spec().vocab_size, b.spec().hidden_size});
  return {b.named(scaled(b, b.graph().gather_rows(table, tokens), b.spec().embedding_scale), "embedding"),
          table};
}

Value add_learned_positions(ModelBuilder& b, Value x) {
  const Value table = b.weight("position_embd.weight", {b.spec().context_length, b.spec().hidden_size});
  return b.graph().add(x, b.named(b.graph().gather_rows(table, b.input(Input::kPositions)), "position_embd"));
}

Value add_mixer(ModelBuilder& b, Value x, Value heads, const std::string& matrix, std::string_view norm) {
  const Shape shape = b.shape(heads);
  Value mixed = b.graph().reshape(heads, {shape[0], shape[1] * shape[2]});
  if (b.is_last_layer() && !needs_every_token(b)) {
    const Value wanted = b.input(Input::kOutputRows);
    mixed = b.named(b.graph().gather_rows(mixed, wanted), "attn_wanted");
    x = b.named(b.graph().gather_rows(x, wanted), "residual_wanted");
  }
  return b.named(add_branch(b, x, b.linear(mixed, matrix, b.spec().hidden_size), norm), "attn_out");
}

Value add_ffn(ModelBuilder& b, Value x, Value branch, std::string_view norm) {
  return b.named(add_branch(b, x, branch, norm), "ffn_out");
}

Value logits(ModelBuilder& b, Value normed, Value table) {
  const ModelSpec& spec = b.spec();
  b.offer_hidden(normed);
  if (needs_every_token(b))
    normed = b.named(b.graph().gather_rows(normed, b.input(Input::kOutputRows)), "hidden_wanted");
  const Value head =
      b.has("output.weight") ? b.weight("output.weight", {spec.vocab_size, spec.hidden_size}) : table;
  // Scaling before the product touches `hidden_size` values per row, not `vocab_size`.
  Value result = b.named(b.graph().matmul(scaled(b, normed, spec.logit_scale), head), "logits");
  if (b.has("output.bias")) result = b.add_bias(result, "output");
  return spec.logit_cap > 0 ? b.named(b.graph().soft_cap(result, spec.logit_cap), "logits_capped") : result;
}

}  // namespace keel::models
