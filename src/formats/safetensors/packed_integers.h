#pragma once

#include <optional>

#include "formats/model_file.h"

namespace keel::formats {

/// How small integers are packed into I32 words, lowest bits first. A matrix has N outputs and K inputs, and
/// its inputs are in G groups.
enum class Packing : std::uint8_t {
  kGptq,    ///< Codes [K packed, N], zeros [G, N packed] and scales [G, N]. Each zero is stored less 1.
  kGptqV2,  ///< The same, with the zeros as they are.
  kAwq,     ///< Codes [K, N packed], and the rest as kGptqV2. A word holds its even outputs first.
  kCompressedTensors,  ///< Codes [N, K packed], zeros [N packed, G] and scales [N, G].
};

/// A matrix whose values are scale * (code - zero), with a scale and a zero for each output and group.
struct PackedMatrix {
  Packing packing = Packing::kGptq;
  int bits = 4;
  std::int64_t group_size = 0;  ///< 0 if all inputs are one group.
  bool is_symmetric = false;    ///< Whether every zero is the middle code.
  TensorInfo codes;
  TensorInfo scales;
  std::optional<TensorInfo> zeros;
  std::optional<TensorInfo> groups;  ///< The group of each input, unless they are in order.
};

/// One tensor with the same values. It has the smallest of the types Q4_0, Q5_0 and Q8_0 that holds them, or
/// else F16, which the formats' own decoders give.
Result<TensorInfo> join_packed(PackedMatrix matrix);

}  // namespace keel::formats
