#include "cache/cache_layout.h"

namespace keel::engine {
namespace {

using enum CacheKind;

/// These bound the host's tables. Only a model with a tiny cache reaches them.
constexpr std::uint64_t kMostCachedPages = 1 << 16;
constexpr std::uint64_t kMostCachedStates = 1 << 12;

/// A conversation keeps one after its system text, two around its last message, and one at its end.
constexpr std::int64_t kCheckpointsPerConversation = 4;

}  // namespace

CacheSpec CacheSpec::of(const models::ForwardPass& pass) {
  CacheSpec spec{.window = static_cast<std::int32_t>(pass.window)};
  for (const Value parameter : pass.graph.parameters()) {
    const Node& node = pass.graph[parameter];
    if (node.op != Op::kState) continue;
    const auto [kind, slots_per_row] = pass.caches.at(node.name);
    spec.unit_bytes[kind] +=
        node.type.bytes() / node.type.shape[0] * (models::slots_per_unit(kind) / slots_per_row);
  }
  return spec;
}

std::int64_t CacheLayout::window_pages(std::int64_t sequences, std::int64_t tokens) const {
  // A run of n tokens touches at most (n + kPageSlots - 2) / kPageSlots + 1 pages. Counting at least a page
  // of new tokens leaves room for the copy of a page.
  const std::int64_t held = spec.window - 1 + kWindowSlack;
  const std::int64_t spanned =
      sequences * (held + kPageSlots - 2) + std::max<std::int64_t>(tokens, kPageSlots);
  return std::min(spanned / kPageSlots + sequences, sequences * pages_for(options.length) + 1);
}

PoolSizes CacheLayout::least_pools() const {
  const std::int64_t sequences = options.sequences;
  const bool reserves = paging == Paging::kReserved || !spec.has(kFull);
  PoolSizes least;
  least[kFull] = pages_for(options.length) * (reserves ? sequences : 1);
  least[kWindow] = spec.has(kWindow) ? window_pages(sequences, options.pass_tokens) : 0;
  // One state stays zero. Each sequence has a committed one, and writes another.
  least[kRecurrent] = spec.has(kRecurrent) ? 1 + 2 * sequences + draft_states : 0;
  return least;
}

PoolSizes CacheLayout::usual_pools() const {
  PoolSizes usual = least_pools();
  if (!keeps_checkpoints()) return usual;
  if (spec.has(kWindow) && paging == Paging::kShared) usual[kWindow] += window_pages(1, 0);
  if (spec.has(kRecurrent)) usual[kRecurrent] += kCheckpointsPerConversation;
  return usual;
}

PoolSizes CacheLayout::largest_pools() const {
  const bool is_shared = paging == Paging::kShared;
  const std::int64_t sequences = options.sequences;
  PoolSizes largest = usual_pools();
  largest[kFull] = pages_for(options.length) * sequences;
  if (is_shared && keeps_checkpoints()) {
    largest[kFull] += sequences;  // For the last page of each sequence, which a branch copies.
    if (spec.has(kWindow)) largest[kWindow] += sequences * window_pages(1, 0);
    if (spec.has(kRecurrent)) largest[kRecurrent] += sequences * kCheckpointsPerConversation;
  }

  // The kinds that can keep anything take equal parts of `cache_bytes`.
  const auto keeps = [&](CacheKind kind) { return spec.has(kind) && (kind != kFull || is_shared); };
  const auto kinds = std::max<std::ptrdiff_t>(std::ranges::count_if(models::kCacheKinds, keeps), 1);
  const std::uint64_t part = options.cache_bytes.value_or(0) / kinds;
  for (const CacheKind kind : models::kCacheKinds) {
    if (!keeps(kind)) continue;
    const std::uint64_t most = kind == kFull ? kMostCachedPages : kMostCachedStates;
    largest[kind] += static_cast<std::int64_t>(std::min(part / spec.unit_bytes[kind], most));
  }
  // Without full attention a page holds only its tokens, and costs no memory on a device.
  if (!spec.has(kFull) && is_shared && part > 0) largest[kFull] += kMostCachedPages;
  for (std::int64_t& units : largest.values) units = std::min(units, kMaxPages);
  return largest;
}

models::Capacity CacheLayout::capacity(std::int64_t tokens, std::int64_t outputs) const {
  if (paging == Paging::kPacked)
    return {.pass = {{tokens, tokens, 1, 1}}, .length = options.length, .packs_texts = true};
  const std::int64_t sequences = std::min<std::int64_t>(options.sequences, tokens);
  const std::int64_t window_table = spec.has(kWindow) ? window_pages(sequences, tokens) : 1;
  return {{{tokens, outputs, sequences * pages_for(options.length), window_table}},
          options.length,
          pools,
          options.key_type,
          options.value_type,
          hidden_rows};
}

std::uint64_t CacheLayout::bytes() const {
  std::uint64_t total = 0;
  for (const CacheKind kind : models::kCacheKinds) total += spec.unit_bytes[kind] * pools[kind];
  return total;
}

}  // namespace keel::engine
