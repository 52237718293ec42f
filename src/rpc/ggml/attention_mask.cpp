#include "rpc/ggml/attention_mask.h"

#include <algorithm>
#include <numeric>

#include "base/byte_order.h"
#include "base/errors.h"
#include "tensor/codecs.h"

namespace keel::worker::ggml {
namespace {

constexpr std::uint16_t kHidden = 0xFC00;  // Minus infinity in F16.

/// What one token sees.
struct Seen {
  std::span<const std::int32_t> slots;  ///< For each column.
  std::span<const std::uint16_t> biases;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool is_plain = true;  ///< Whether it sees every slot of its range, with no bias.

  bool shows(std::size_t column) const { return biases[column] != kHidden && slots[column] >= 0; }

  void summarize() {
    std::int32_t first = INT32_MAX;
    std::int32_t last = -1;
    std::int64_t count = 0;
    unsigned magnitudes = 0;
    for (std::size_t column = 0; column < slots.size(); ++column) {
      if (!shows(column)) continue;
      first = std::min(first, slots[column]);
      last = std::max(last, slots[column]);
      magnitudes |= biases[column] & 0x7FFFU;
      ++count;
    }
    begin = count > 0 ? first : 0;
    end = std::int64_t{last} + 1;
    is_plain = magnitudes == 0 && count == end - begin;
  }
};

Status read_slots(const AttentionMask& mask, Memory& memory, std::int64_t batch,
                  std::span<std::int32_t> slots) {
  if (!mask.rows) {
    std::iota(slots.begin(), slots.end(), 0);
    return {};
  }
  KEEL_TRY(memory.read(mask.rows->row(batch), reinterpret_cast<std::byte*>(slots.data())));
  std::vector<bool> is_listed(mask.slots);
  for (const std::int32_t slot : slots) {
    if (slot < 0) continue;
    if (slot >= mask.slots || is_listed[slot])
      return error(StatusCode::kOutOfRange,
                   "FLASH_ATTN_EXT: the row {} is outside the {} rows, or is listed twice", slot, mask.slots);
    is_listed[slot] = true;
  }
  return {};
}

Status read_biases(const Layout& row, Memory& memory, std::span<std::uint16_t> biases) {
  auto* const bytes = reinterpret_cast<std::byte*>(biases.data());
  if (row.dtype() == DType::kF16) return memory.read(row, bytes);
  std::vector<float> wide(biases.size());
  KEEL_TRY(memory.read(row, reinterpret_cast<std::byte*>(wide.data())));
  quantize(DType::kF16, wide, bytes);
  return {};
}

/// Calls `visit(token, seen)` for the tokens of all batches in order, until one call fails.
template <class Visit>
Status for_each_token(const AttentionMask& mask, Memory& memory, Visit visit) {
  const std::int64_t columns = mask.rows ? mask.rows->sizes[0] : mask.slots;
  KEEL_TRY(memory.check_host_room(columns * 10));
  std::vector<std::int32_t> slots(columns);
  std::vector<std::uint16_t> biases(columns);
  for (std::int64_t batch = 0; batch < mask.batches; ++batch) {
    KEEL_TRY(read_slots(mask, memory, batch, slots));
    for (std::int64_t token = 0; token < mask.tokens; ++token) {
      if (const std::optional<Layout>& all = mask.biases)
        KEEL_TRY(read_biases(all->row(batch % all->sizes[3] * all->sizes[1] + token), memory, biases));
      Seen seen{slots, biases};
      seen.summarize();
      KEEL_TRY(visit(batch * mask.tokens + token, seen));
    }
  }
  return {};
}

}  // namespace

std::string AttentionMask::key() const {
  return fmt::format("{} {} {} {} {} {} {} and {}", tokens, batches, slots, sharing, place.first,
                     place.stride, biases ? key_of(*biases) : "", rows ? key_of(*rows) : "");
}

Status AttentionMask::fill_ranges(Memory& memory, bool must_suffice, std::byte* ranges) const {
  return for_each_token(*this, memory, [&](std::int64_t token, const Seen& seen) -> Status {
    if (must_suffice && !seen.is_plain) return {kAssumptionFails, "the mask is not one run for each token"};
    const std::int64_t first = place.first + token / tokens / sharing * place.stride;
    store(ranges + 8 * token, static_cast<std::int32_t>(first + seen.begin));
    store(ranges + 8 * token + 4, static_cast<std::int32_t>(first + seen.end));
    return {};
  });
}

Status AttentionMask::fill_biases(Memory& memory, std::byte* values) const {
  return for_each_token(*this, memory, [&](std::int64_t token, const Seen& seen) {
    auto* const row = reinterpret_cast<std::uint16_t*>(values) + token * slots;
    std::fill_n(row, seen.end - seen.begin, kHidden);
    for (std::size_t column = 0; column < seen.slots.size(); ++column) {
      if (seen.shows(column)) row[seen.slots[column] - seen.begin] = seen.biases[column];
    }
    return Status();
  });
}

}  // namespace keel::worker::ggml
