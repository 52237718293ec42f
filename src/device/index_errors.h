#pragma once

#include <cstdint>

#include "base/errors.h"
#include "keel/graph/graph.h"

// The failures of a run, worded alike on every backend.

namespace keel::backend {

inline Status bad_index(Op op, std::int64_t index, std::int64_t rows) {
  return error(StatusCode::kOutOfRange, "{}: the index {} is outside the {} rows", to_string(op), index,
               rows);
}

inline bool is_valid_range(std::int64_t begin, std::int64_t end, std::int64_t slots) {
  return begin >= 0 && begin <= end && end <= slots;
}

/// For `select_slots`, whose keys have this many rows.
inline bool is_valid_block_range(std::int64_t begin, std::int64_t end, std::int64_t slots, std::int64_t block,
                                 std::int64_t rows) {
  return is_valid_range(begin, end, slots) && begin % block == 0 && end - begin <= rows * block;
}

inline Status bad_range(std::int64_t begin, std::int64_t end, std::int64_t slots) {
  return error(StatusCode::kOutOfRange, "attention: [{}, {}) is not a range of the {} slots", begin, end,
               slots);
}

}  // namespace keel::backend
