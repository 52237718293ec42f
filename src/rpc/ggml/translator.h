#pragma once

#include <map>

#include "base/errors.h"
#include "rpc/ggml/ops.h"

// A function for each op. It checks the step's shapes and settings, and returns its values in order, as a
// contiguous computation of any shape.

namespace keel::worker::ggml {

struct Translator {
  const Description& description;
  const Step* step;
  Masks masks;
  Scope scope;
  std::map<std::pair<std::int32_t, std::int32_t>, Value> products;  ///< By x and weight.
  /// What the op has to add about its result.
  Scope::Write write;

  GraphBuilder& b() { return scope.builder(); }
  const Source& source(std::size_t i) const { return *step->sources.at(i); }
  const std::array<std::int64_t, 4>& sizes(std::size_t i) const { return source(i).layout.sizes; }

  /// I32 [count], with `index_of(i)` at i. The name stands for that function.
  Value indices(const std::string& name, std::int64_t count,
                const std::function<std::int64_t(std::int64_t)>& index_of);
  /// A view or value of rank 4 whose axis goes round until it has this size.
  Value repeated(Value value, int axis, std::int64_t size);
};

inline Status require_that(bool holds, std::string_view rule) {
  return holds ? Status() : Status(kInvalid, rule);
}
inline Status accept_only(bool holds, std::string_view what) {
  return holds ? Status() : error(StatusCode::kUnsupported, "Keel does not have {}", what);
}
inline Shape outermost_first(const std::array<std::int64_t, 4>& sizes) {
  return {sizes[3], sizes[2], sizes[1], sizes[0]};
}

// rowwise_ops.cpp
Result<Value> copy(Translator& t);
Result<Value> binary(Translator& t);
Result<Value> scale(Translator& t);
Result<Value> clamp(Translator& t);
Result<Value> unary(Translator& t);
Result<Value> gated_unit(Translator& t);
Result<Value> norm(Translator& t);
Result<Value> sum_rows(Translator& t);
Result<Value> sort_rows(Translator& t);
Result<Value> rope(Translator& t);

// matrix_ops.cpp
Result<Value> multiply(Translator& t);
Result<Value> multiply_experts(Translator& t);
Result<Value> get_rows(Translator& t);
Result<Value> set_rows(Translator& t);
/// A CPY to Q8_0, as when a context shift writes a cache back. Only `scatter_rows` makes blocks.
Result<Value> quantize_rows(Translator& t);
/// x [B, H, M, K] times matrices [b * h, N, K], each of which serves B / b by H / h of those: [B, H, M, N].
Value batched_product(Translator& t, Value x, Value matrices, std::int64_t b, std::int64_t h);

// attention_ops.cpp
Result<Value> soft_max(Translator& t);
Result<Value> flash_attention(Translator& t);

}  // namespace keel::worker::ggml
