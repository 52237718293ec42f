#pragma once

#include <map>

#include "base/errors.h"
#include "rpc/ggml/ops.h"

// A function for each op. It checks the step's shapes and settings, and returns its values in order, as a
// contiguous computation of any shape.

namespace keel::worker::ggml {

using Sizes = std::array<std::int64_t, 4>;

struct Translator {
  const Description& description;
  const Step* step;
  Assumptions assumptions;
  Scope scope;
  std::map<std::pair<std::int32_t, std::int32_t>, Value> products;  ///< By x and weight.
  bool looks_ahead = true;  ///< Whether it may make later steps' products.
  /// What the op has to add about its result.
  Scope::Write write;

  GraphBuilder& b() { return scope.builder(); }
  const Source& source(std::size_t i) const { return *step->sources.at(i); }
  const Sizes& sizes(std::size_t i) const { return source(i).layout.sizes; }

  /// I32 [count], with `index_of(i)` at i. The name stands for that function.
  Value indices(const std::string& name, std::int64_t count,
                const std::function<std::int64_t(std::int64_t)>& index_of);
  /// A view or value of rank 4 whose axis goes round until it has this size.
  Value repeated(Value value, int axis, std::int64_t size);
  Value minimum(Value x, float limit);
  /// Limits x to the range from `low` to `high`.
  Value clamped(Value x, float low, float high);
  /// A contiguous F32 copy of x with its axes in this order.
  Value permuted(Value x, std::initializer_list<int> order) {
    return b().cast(b().permute(x, order), DType::kF32);
  }
};

inline Status require_that(bool holds, std::string_view rule) {
  return holds ? Status() : Status(kInvalid, rule);
}
inline Status require_shapes(bool match) { return require_that(match, "the shapes do not match"); }
inline Status accept_only(bool holds, std::string_view what) {
  return holds ? Status() : error(StatusCode::kUnsupported, "Keel does not have {}", what);
}
inline Shape outermost_first(const Sizes& sizes) { return {sizes[3], sizes[2], sizes[1], sizes[0]}; }
/// The same source, with its axes in the order that `Layout::permuted` takes.
inline Source reordered(const Source& source, std::array<int, 4> order) {
  return {source.layout.permuted(order), source.leaf};
}

// copying_ops.cpp
Result<Value> copy(Translator& t);
Result<Value> fill(Translator& t);
Result<Value> count_up(Translator& t);
Result<Value> concat(Translator& t);
Result<Value> repeat(Translator& t);
Result<Value> pad(Translator& t);
Result<Value> get_rows(Translator& t);
/// For a step with a cache. It gives the cache's new version to the scope.
Status update_cache(Translator& t);
/// Checks the shapes of SET_ROWS.
Status check_set_rows(const Step& step);
/// For SET_ROWS, the row of the destination that each row of the source goes to. The indices are read now.
Result<std::vector<std::int64_t>> destination_rows(Memory& memory, const Layout& indices,
                                                   const Layout& source, const Layout& destination);

// rowwise_ops.cpp
Result<Value> binary(Translator& t);
Result<Value> scale(Translator& t);
Result<Value> clamp(Translator& t);
Result<Value> unary(Translator& t);
Result<Value> gated_unit(Translator& t);
Result<Value> norm(Translator& t);
Result<Value> l2_norm(Translator& t);
Result<Value> sum_rows(Translator& t);
Result<Value> sort_rows(Translator& t);
Result<Value> merge_streams(Translator& t);
Result<Value> add_to_streams(Translator& t);

// rope_op.cpp
Result<Value> rope(Translator& t);

// matrix_ops.cpp
Result<Value> multiply(Translator& t);
Result<Value> multiply_experts(Translator& t);
Result<Value> add_expert_biases(Translator& t);
/// x [B, H, M, K] times matrices [b * h, N, K], each of which serves B / b by H / h of those: [B, H, M, N].
Value batched_product(Translator& t, Value x, Value matrices, std::int64_t b, std::int64_t h);
/// The significant bits that a step's product with a weight must keep. It is 0 if any will do.
int demanded_bits(const Description& description, const Step& step);

// attention_ops.cpp
Result<Value> soft_max(Translator& t);
Result<Value> flash_attention(Translator& t);
Result<Value> score_keys(Translator& t);

// recurrent_ops.cpp
Result<Value> convolve(Translator& t);
Result<Value> selective_scan(Translator& t);
Result<Value> gated_delta_net(Translator& t);

}  // namespace keel::worker::ggml
