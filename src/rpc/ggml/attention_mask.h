#pragma once

#include <optional>

#include "rpc/ggml/scope.h"

namespace keel::worker::ggml {

/// Where each batch's slots are among those of keys and values [slots, groups, size].
struct Slots {
  std::int64_t first = 0;
  std::int64_t stride = 0;

  bool operator==(const Slots&) const = default;
};

/// What the tokens of a flash attention see. It turns the client's mask into the operands of Keel's
/// attention.
struct AttentionMask {
  std::optional<Layout>
      biases;  ///< F16 or F32, with a row for each token. Without it, tokens see every column.
  /// I32, with a row for each batch: the slot that each column stands for, or a negative number for none.
  /// Without it, column i stands for slot i.
  std::optional<Layout> rows;
  std::int64_t tokens = 0;  ///< Of each batch.
  std::int64_t batches = 0;
  std::int64_t slots = 0;    ///< Of each batch.
  std::int64_t sharing = 1;  ///< This many consecutive batches have the same slots.
  Slots place;

  /// Equal for equal masks.
  std::string key() const;
  /// For each token, the slots from the first that it sees to the last. With `must_suffice`, it fails with
  /// kAssumptionFails if a token does not see them all, or has a bias.
  Status fill_ranges(Memory& memory, bool must_suffice, std::byte* ranges) const;
  /// F16 [tokens of all batches, slots], as `masked_attention` takes it beside those ranges.
  Status fill_biases(Memory& memory, std::byte* values) const;
};

}  // namespace keel::worker::ggml
