#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/metadata.h"

namespace keel::models {

/// The Hadamard rotation that the keys `prism.hadamard.*` declare. It spreads outliers before quantizing. A
/// rotated matrix expects its input with some signs flipped, and then transformed in runs of `size` values.
struct Rotation {
  std::int32_t size = 0;
  std::set<std::string, std::less<>> matrices;  ///< Such as "blk.0.attn_q.weight".
  bool has_embedding = false;                   ///< Whether the embedding's rows must be turned back.
  /// Whether `ssm_out` was rotated with its value heads in groups, and not in tiles as the layer has them.
  bool groups_heads = false;
  std::map<std::int64_t, std::vector<float>> signs;  ///< By the width of an input. Empty if none is flipped.
};

/// Nothing if the file declares no rotation. A key of it that Keel does not know is a failure.
Result<std::optional<Rotation>> read_rotation(const formats::Metadata& metadata);

}  // namespace keel::models
