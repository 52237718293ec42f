#pragma once

#include <optional>
#include <utility>

#include "models/builder.h"

namespace keel::models {

/// Parts of a projection's result, which are taken in order. The result has `groups` equal runs of columns,
/// and each run holds its share of every part.
class Columns {
 public:
  Columns(ModelBuilder& b, Value all, std::int64_t groups = 1)
      : graph_(b.graph()),
        tokens_(b.shape(all)[0]),
        groups_(groups),
        all_(groups == 1 ? all : graph_.reshape(all, {tokens_, groups, b.shape(all)[1] / groups})) {}

  /// The next part, as [tokens, heads, size], or as [tokens, heads] without a size.
  Value take(std::int64_t heads, std::optional<std::int64_t> size = {}) {
    const std::int64_t width = heads / groups_ * size.value_or(1);
    Value part = graph_.slice(all_, groups_ == 1 ? 1 : 2, std::exchange(next_, next_ + width), width);
    if (groups_ > 1 && heads > groups_) part = graph_.cast(part, DType::kF32);
    return graph_.reshape(part, size ? Shape{tokens_, heads, *size} : Shape{tokens_, heads});
  }

 private:
  GraphBuilder& graph_;
  std::int64_t tokens_;
  std::int64_t groups_;
  Value all_;
  std::int64_t next_ = 0;
};

}  // namespace keel::models
