#pragma once

#include <functional>
#include <span>

#include "models/builder.h"

namespace keel::models {

/// Sets the numbers of the rows that one token of the batch takes. They must exist.
using RowChooser =
    std::function<void(const BatchView& batch, std::int64_t token, std::span<std::int64_t> rows)>;

/// Looks up `count` rows for each token in a table that is too large to load. The table stays in the file,
/// and the host reads just those rows before each pass. Returns [tokens, count * row size].
Value rows_from_file(ModelBuilder& b, const formats::TensorInfo* table, std::int64_t count,
                     RowChooser choose);

}  // namespace keel::models
