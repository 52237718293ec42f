#include "scheduler/prompt_store.h"

#include <bit>

#include "cache/checkpoint_plan.h"
#include "keel/base/version.h"
#include "os/digest.h"

namespace keel::engine {
namespace {

using enum CacheKind;
using Entry = DiskTier::Entry;

std::span<const Token> page_of(std::span<const Token> tokens, std::int32_t depth) {
  const std::span<const Token> rest = tokens.subspan(static_cast<std::size_t>(depth) * kPageSlots);
  return rest.first(std::min<std::size_t>(rest.size(), kPageSlots));
}

CacheRange range_of(CacheKind kind, Unit unit, std::int64_t tokens) {
  return {kind, unit, kind == kRecurrent ? 1 : static_cast<std::int32_t>(tokens)};
}

std::optional<Entry> longest(std::span<const Entry> entries, CacheKind kind,
                             std::int32_t limit = kPageSlots) {
  std::optional<Entry> best;
  for (const Entry& entry : entries) {
    // A state serves only a sequence that has all of its tokens.
    const bool serves = kind != kRecurrent || (entry.common == entry.size && entry.size <= limit);
    if (entry.kind == kind && serves && (!best || entry.common > best->common)) best = entry;
  }
  return best;
}

std::int32_t common_of(const std::optional<Entry>& entry) { return entry ? entry->common : 0; }

/// The graph, and the values of the weights that it computes from the model's settings and adapters.
Result<std::string> describe_model(const models::Model& model, const ContextOptions& options) {
  // The length decides only which layers have a window and which RoPE factors apply, and the graph shows
  // both.
  KEEL_ASSIGN(const models::ForwardPass pass, model.forward_pass({.length = options.length,
                                                                  .key_type = options.key_type,
                                                                  .value_type = options.value_type}));
  std::string text = fmt::format("window {}\n{}", pass.window, to_string(pass.graph));
  for (const Value parameter : pass.graph.parameters()) {
    const Node& node = pass.graph[parameter];
    if (node.op != Op::kWeight || model.file().find(node.name) != nullptr) continue;
    KEEL_ASSIGN(const HostBuffer values, model.weight(node));
    KEEL_ASSIGN(const std::string digest, sha256(values.bytes()));
    text += digest;
  }
  return text;
}

}  // namespace

Result<std::unique_ptr<PromptStore>> PromptStore::open(Decoder& decoder) {
  const ContextOptions& options = decoder.options();
  KEEL_ASSIGN(auto disk, DiskTier::open(options.cache_folder, options.cache_folder_bytes));
  auto store = std::make_unique<PromptStore>(decoder, std::move(disk));
  for (const MappedFile& file : decoder.model().model.file().origin().files) {
    KEEL_ASSIGN(const std::string digest, store->disk_->digest_of(file));
    store->files_ += digest;
  }
  return store;
}

Result<PromptStore::Cursor> PromptStore::start(std::int32_t sequence, const CacheScope& scope) {
  if (identity_.empty()) {
    KEEL_ASSIGN(const std::string model,
                describe_model(decoder_.model().model, decoder_.cache().layout().options));
    KEEL_TRY(decoder_.model().model.verify());  // The adapters were just read again.
    KEEL_ASSIGN(const std::string devices, decoder_.describe());
    const std::string all =
        fmt::format("{} {}\n{}{}{}", KEEL_VERSION, std::endian::native == std::endian::big ? "big" : "little",
                    files_, model, devices);
    KEEL_ASSIGN(identity_, sha256(std::as_bytes(std::span(all))));
  }
  // The identity covers the adapters' weights, but not their scales.
  std::string salt;
  const std::span<const models::Adapter> adapters = decoder_.model().model.adapters();
  for (std::size_t i = 0; i < adapters.size(); ++i)
    salt += fmt::format("{} ", scope.adapters.scale_of(i, adapters[i].scale));
  KEEL_ASSIGN(std::string prefix, DiskTier::first_prefix(identity_, salt + *scope.salt));
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  return Cursor{sequence, {std::move(prefix)}, now.count()};
}

Result<std::string_view> PromptStore::prefix_at(Cursor& cursor, std::span<const Token> tokens,
                                                std::int32_t depth) {
  for (auto last = static_cast<std::int32_t>(cursor.prefixes.size()) - 1; last < depth; ++last) {
    KEEL_ASSIGN(std::string next, DiskTier::next_prefix(cursor.prefixes.back(), page_of(tokens, last)));
    cursor.prefixes.push_back(std::move(next));
  }
  return std::string_view(cursor.prefixes[depth]);
}

Result<std::optional<PromptStore::Restoration>> PromptStore::find(Cursor& cursor,
                                                                  std::span<const Token> tokens,
                                                                  std::int32_t least) {
  if (std::ssize(tokens) < least) return std::optional<Restoration>();
  disk_->refresh();
  Restoration best{decoder_.cache().position(cursor.sequence) / kPageSlots};
  // The sequence has the window pages before its own last one.
  std::int32_t first_with_window = 0;
  for (std::int32_t depth = best.first_depth; depth < pages_for(std::ssize(tokens)); ++depth) {
    const std::span<const Token> own = page_of(tokens, depth);
    KEEL_ASSIGN(const std::string_view prefix, prefix_at(cursor, tokens, depth));
    KEEL_ASSIGN(const std::vector<Entry> entries, disk_->find(prefix, own));
    const Restoration::Page& page =
        best.pages.emplace_back(Restoration::Page{longest(entries, kFull), longest(entries, kWindow)});
    const std::int32_t stored =
        spec().has(kFull) ? common_of(page.full) : static_cast<std::int32_t>(own.size());
    std::int32_t usable = spec().has(kWindow) ? std::min(stored, common_of(page.window)) : stored;
    const std::optional<Entry> state = longest(entries, kRecurrent, usable);
    if (spec().has(kRecurrent)) usable = common_of(state);

    const std::int32_t position = depth * kPageSlots + usable;
    if (usable > 0 && (!spec().has(kWindow) || spec().first_window_page(position) >= first_with_window)) {
      best.position = position;
      best.state = state;
    }
    if (common_of(page.window) < kPageSlots) first_with_window = depth + 1;
    if (stored < kPageSlots) break;
  }
  return best.position >= least ? std::optional(std::move(best)) : std::nullopt;
}

Result<PromptStore::Restored> PromptStore::restore(const Cursor& cursor, const Restoration& plan,
                                                   std::span<const Token> tokens,
                                                   std::chrono::steady_clock::time_point deadline) {
  CacheManager& cache = decoder_.cache();
  const Restoration::Page* page = nullptr;
  bool is_damaged = false;
  const CacheManager::Load load = [&](CacheKind kind, Unit unit) -> Status {
    const Entry& entry = kind == kRecurrent ? *plan.state : kind == kFull ? *page->full : *page->window;
    const CacheRange range = range_of(kind, unit, entry.size);
    KEEL_ASSIGN(const std::optional<HostBuffer> bytes, disk_->load(entry, decoder_.bytes(range)));
    is_damaged = !bytes;
    return bytes ? decoder_.write(range, *bytes) : Status(StatusCode::kNotFound, {});
  };
  Status outcome;
  while (outcome.ok() && cache.position(cursor.sequence) < plan.position) {
    if (page != nullptr && std::chrono::steady_clock::now() >= deadline) return Restored::kPartly;
    const std::int32_t depth = cache.position(cursor.sequence) / kPageSlots;
    const bool has_window = spec().has(kWindow) && depth >= spec().first_window_page(plan.position);
    page = &plan.pages[static_cast<std::size_t>(depth - plan.first_depth)];
    outcome =
        cache.restore_page(cursor.sequence, page_of(tokens.first(plan.position), depth), has_window, load);
  }
  if (outcome.ok()) outcome = cache.finish_restoring(cursor.sequence, load);
  if (is_damaged) return Restored::kDamaged;
  KEEL_TRY(outcome);
  return Restored::kWhole;
}

Result<bool> PromptStore::save_unit(Cursor& cursor, std::span<const Token> tokens, CacheKind kind, Unit unit,
                                    bool waits) {
  if (!spec().has(kind)) return true;
  const auto depth = static_cast<std::int32_t>(pages_for(std::ssize(tokens)) - 1);
  const std::span<const Token> own = page_of(tokens, depth);
  KEEL_ASSIGN(const std::string_view prefix, prefix_at(cursor, tokens, depth));
  KEEL_ASSIGN(std::string key, DiskTier::key_of(prefix, kind, own));
  if (cursor.saved.contains(key) || disk_->is_writing(key)) return true;
  // An entry is useless without those before it, so it counts as older and is evicted first.
  const std::int64_t time = cursor.start_time - std::ssize(tokens);
  if ((disk_->renew(key, time) && std::ssize(tokens) <= cursor.reused) || unit == kNoUnit) return true;
  if (waits) disk_->wait_for_room();
  if (!disk_->has_room()) return false;

  const CacheRange range = range_of(kind, unit, std::ssize(own));
  const std::size_t bytes = decoder_.bytes(range);
  KEEL_ASSIGN(HostBuffer entry, DiskTier::allocate(own, bytes));
  KEEL_TRY(decoder_.read(range, entry.slice(entry.size() - bytes, bytes)));
  cursor.saved.insert(key);
  disk_->save(std::move(key), std::move(entry), time);
  return true;
}

Result<bool> PromptStore::save_checkpoint(Cursor& cursor, std::span<const Token> tokens,
                                          std::int32_t position, bool waits) {
  CacheManager& cache = decoder_.cache();
  for (std::int32_t depth = spec().first_window_page(position);
       spec().has(kWindow) && depth < pages_for(position); ++depth) {
    const auto end = std::min(tokens.size(), static_cast<std::size_t>(depth + 1) * kPageSlots);
    const Unit page = cache.page_at(cursor.sequence, kWindow, depth);
    KEEL_ASSIGN(const bool saved, save_unit(cursor, tokens.first(end), kWindow, page, waits));
    if (!saved) return false;
  }
  return save_unit(cursor, tokens.first(position), kRecurrent, cache.state_at(cursor.sequence, position),
                   waits);
}

Status PromptStore::save(Cursor& cursor, std::span<const Token> tokens, std::span<const std::int32_t> turns,
                         Saving saving) {
  const CacheManager& cache = decoder_.cache();
  const std::int32_t position = cache.position(cursor.sequence);
  const bool is_end = saving != Saving::kSoFar;
  const bool waits = saving == Saving::kEndPatiently;
  tokens = tokens.first(position);
  for (; cursor.saved_pages < (is_end ? pages_for(position) : position / kPageSlots); ++cursor.saved_pages) {
    const auto end = std::min(tokens.size(), static_cast<std::size_t>(cursor.saved_pages + 1) * kPageSlots);
    const Unit page = cache.page_at(cursor.sequence, kFull, cursor.saved_pages);
    KEEL_ASSIGN(bool saved, save_unit(cursor, tokens.first(end), kFull, page, waits));
    if (saved && is_at_interval(spec(), static_cast<std::int32_t>(end))) {
      KEEL_ASSIGN(saved, save_checkpoint(cursor, tokens, static_cast<std::int32_t>(end), waits));
    }
    if (!saved) return {};
  }
  if (!spec().needs_checkpoints() || position == 0) return {};
  for (const std::int32_t turn : turns) {
    if (turn <= cursor.saved_checkpoint || turn > position) continue;
    KEEL_ASSIGN(const bool saved, save_checkpoint(cursor, tokens, turn, waits));
    if (!saved) return {};
    cursor.saved_checkpoint = turn;
  }
  return is_end ? save_checkpoint(cursor, tokens, position, waits).status() : Status();
}

}  // namespace keel::engine
