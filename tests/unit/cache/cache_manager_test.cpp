// The cache manager against a simulated device, whose slots hold a hash of the tokens that they stand for.

#include "cache/cache_manager.h"

#include <gtest/gtest.h>

#include <random>

#include "support/status_checks.h"

namespace keel::test {
namespace {

using namespace engine;
using models::Input;
using Hash = std::uint64_t;

constexpr std::int32_t kLength = 1500;
constexpr std::int32_t kSequences = 3;
constexpr std::int32_t kPassTokens = 200;
constexpr Hash kGarbage = 1;

CacheLayout layout_of(const CacheSpec& spec, Paging paging, bool is_tight) {
  CacheLayout layout{spec, {.length = kLength, .sequences = kSequences, .pass_tokens = kPassTokens}, paging};
  layout.pools = is_tight ? layout.least_pools() : layout.largest_pools();
  return layout;
}

class Simulation {
 public:
  Simulation(const CacheLayout& layout, unsigned seed)
      : layout_(layout),
        manager_(layout),
        plan_(must(BatchPlan::create(layout.capacity(kPassTokens, kPassTokens).pass))),
        random_(seed) {
    for (const CacheKind kind : models::kCacheKinds)
      memory_[kind].assign(layout.pools[kind] * models::slots_per_unit(kind), kGarbage);
    if (layout.spec.has(CacheKind::kRecurrent)) memory_[CacheKind::kRecurrent][PageStore::kZeroState] = 0;
  }

  void act() {
    const int choice = below(10);
    if (choice < 3) return resume(below(kSequences));
    if (choice == 3 && is_shared()) return manager_.trim(below(2) == 0 ? 0 : 40);
    call();
  }

  void expect_no_leak() {
    for (std::int32_t sequence = 0; sequence < kSequences; ++sequence) manager_.release(sequence);
    if (is_shared()) manager_.trim(0);
    EXPECT_EQ(manager_.used(), PoolSizes());
  }

  std::int64_t reused = 0;

 private:
  struct Sequence {
    std::vector<Token> tokens;
    int salt = 0;
  };

  bool is_shared() const { return layout_.paging == Paging::kShared; }
  int below(std::int64_t limit) { return static_cast<int>(random_() % limit); }

  /// Entry n stands for the first n tokens. The salt is a part of it, so that a leak between scopes shows.
  std::vector<Hash> hashes_of(std::int32_t sequence) const {
    std::vector<Hash> hashes = {0};
    for (const Token token : sequences_[sequence].tokens)
      hashes.push_back((hashes.back() + token + 2 + 1000 * sequences_[sequence].salt) * 0x9E3779B97F4A7C15);
    return hashes;
  }

  void resume(std::int32_t sequence) {
    Sequence next =
        below(2) == 0 || past_.empty() ? sequences_[below(kSequences)] : past_[below(std::ssize(past_))];
    if (below(2) == 0) next.tokens.resize(below(std::ssize(next.tokens) + 1));
    if (is_shared() && below(5) == 0) next.salt = below(3);
    // Salt 0 keeps nothing.
    const CacheScope scope{next.salt > 0 ? std::make_shared<const std::string>(next.salt, 'x') : nullptr};
    past_.push_back(sequences_[sequence]);
    manager_.checkpoint(sequence, CheckpointKind::kTurn);
    manager_.resume(sequence, scope, manager_.match(scope, next.tokens), past_.size());
    next.tokens.resize(manager_.position(sequence));
    reused += manager_.position(sequence);
    sequences_[sequence] = next;
  }

  /// As a scheduler does, it empties sequences until the pool has room.
  std::vector<BatchItem> choose_batch() {
    std::array<std::int32_t, kSequences> sizes{};
    for (std::int32_t i = 0; i < kSequences; ++i)
      sizes[i] = std::min(manager_.position(i) + below(below(2) == 0 ? 3 : 700), kLength);
    for (std::int32_t last = kSequences - 1; is_shared(); --last) {
      std::int64_t needed = 0;
      for (std::int32_t i = 0; i < kSequences; ++i) needed += manager_.pages_needed(i, sizes[i]);
      if (needed <= manager_.pages_available()) break;
      if (last == 0) throw std::logic_error("a lone sequence does not fit");
      manager_.release(last);
      sequences_[last].tokens.clear();
      sizes[last] = 0;
    }
    std::vector<BatchItem> batch;
    for (std::int32_t i = 0; i < kSequences; ++i) {
      while (std::ssize(sequences_[i].tokens) < sizes[i]) {
        batch.push_back({0, i});
        sequences_[i].tokens.push_back(below(50) == 0 ? 1 : 0);
      }
    }
    if (below(2) == 0) std::ranges::shuffle(batch, random_);
    return batch;
  }

  void call() {
    std::array<std::int32_t, kSequences> starts{};
    const std::vector<BatchItem> batch = choose_batch();
    for (std::int32_t i = 0; i < kSequences; ++i) starts[i] = manager_.position(i);
    if (run(batch)) return manager_.commit();
    manager_.abort();
    for (std::int32_t i = 0; i < kSequences; ++i) {
      ASSERT_LE(manager_.position(i), starts[i]);
      if (!layout_.spec.has(CacheKind::kWindow) && !layout_.spec.has(CacheKind::kRecurrent)) {
        ASSERT_EQ(manager_.position(i), starts[i]);
      }
      past_.push_back(sequences_[i]);
      sequences_[i].tokens.resize(manager_.position(i));
    }
  }

  bool run(std::span<const BatchItem> batch) {
    const auto copy = [&](CacheKind kind, Unit from, Unit to, std::int32_t slots) {
      std::fill_n(&memory_[kind][std::size_t{kPageSlots} * to], kPageSlots, kGarbage);
      if (below(20) == 0) return Status(StatusCode::kIoError, "injected");
      std::copy_n(&memory_[kind][std::size_t{kPageSlots} * from], slots,
                  &memory_[kind][std::size_t{kPageSlots} * to]);
      return Status();
    };
    for (const BatchItem& item : batch) {
      const Status begun = manager_.begin(item.sequence, copy);
      if (begun.code() == StatusCode::kIoError) return false;
      must(begun);
    }
    for (std::int32_t i = 0; i < kSequences; ++i) hashes_[i] = hashes_of(i);
    while (!batch.empty()) {
      const auto items = batch.first(std::min<std::size_t>(batch.size(), kPassTokens));
      batch = batch.subspan(items.size());
      plan_.live = {};
      for (const BatchItem& item : items) {
        must(manager_.add(
            plan_, {sequences_[item.sequence].tokens[manager_.position(item.sequence)], item.sequence}));
        if (below(100) == 0) manager_.checkpoint(item.sequence, static_cast<CheckpointKind>(below(3)));
      }
      manager_.finish_pass(plan_);
      const bool fails = below(15) == 0;
      compute(items, fails);
      if (fails) return false;
      for (const BatchItem& item : items) manager_.confirm(item.sequence);
      if (below(30) == 0) return false;  // It is cancelled.
    }
    return true;
  }

  /// As in a model, all tokens store their keys before any attends.
  void compute(std::span<const BatchItem> items, bool fails) {
    const models::DimensionSizes capacity = layout_.capacity(kPassTokens, kPassTokens).pass;
    for (std::size_t i = 0; i < models::kDimensions; ++i) ASSERT_LE(plan_.live.values[i], capacity.values[i]);
    for (std::size_t row = 0; row < items.size(); ++row) {
      const Hash* before = &hashes_[items[row].sequence][plan_[Input::kPositions][row]];
      const Hash written = fails ? kGarbage : before[1];
      memory_[CacheKind::kFull].at(plan_[Input::kSlots][row]) = written;
      if (layout_.spec.has(CacheKind::kWindow))
        memory_[CacheKind::kWindow].at(plan_[Input::kWindowSlots][row]) = written;
      if (!layout_.spec.has(CacheKind::kRecurrent)) continue;
      if (!fails && memory_[CacheKind::kRecurrent].at(plan_[Input::kStateSlots][2 * row]) != before[0])
        throw std::logic_error("a token reads a wrong state");
      memory_[CacheKind::kRecurrent].at(plan_[Input::kStateSlots][2 * row + 1]) = written;
    }
    for (std::size_t row = 0; !fails && row < items.size(); ++row) {
      check_range(row, items[row].sequence, CacheKind::kFull, Input::kRanges, Input::kPageTable, kLength);
      check_range(row, items[row].sequence, CacheKind::kWindow, Input::kWindowRanges, Input::kWindowPageTable,
                  layout_.spec.window);
    }
  }

  /// It looks at both ends of the range, and at a slot between them.
  void check_range(std::size_t row, std::int32_t sequence, CacheKind kind, Input ranges, Input table,
                   std::int32_t window) {
    if (!layout_.spec.has(kind)) return;
    const std::int32_t begin = plan_[ranges][2 * row];
    const std::int32_t end = plan_[ranges][2 * row + 1];
    const std::int32_t seen = plan_[Input::kPositions][row] + 1;
    if (end - begin != std::min(seen, window) || end % kPageSlots != seen % kPageSlots)
      throw std::logic_error("a token has a wrong range");
    for (const std::int32_t slot : {begin, begin + below(end - begin), end - 1}) {
      const Hash found = memory_[kind].at(plan_[table][slot / kPageSlots] * kPageSlots + slot % kPageSlots);
      if (found != hashes_[sequence][seen - (end - 1 - slot)])
        throw std::logic_error("a token sees a wrong slot");
    }
  }

  CacheLayout layout_;
  CacheManager manager_;
  BatchPlan plan_;
  std::mt19937 random_;
  ByCacheKind<std::vector<Hash>> memory_;
  std::array<Sequence, kSequences> sequences_;
  std::array<std::vector<Hash>, kSequences> hashes_;
  std::vector<Sequence> past_;
};

TEST(CacheManager, EveryTokenSeesItsOwnSequenceAndNothingLeaks) {
  const std::vector<CacheSpec> specs = {{{{8, 0, 0}}},      {{{8, 4, 0}}, 300}, {{{8, 4, 0}}, 1},
                                        {{{0, 4, 0}}, 257}, {{{8, 0, 5}}},      {{{0, 0, 5}}},
                                        {{{8, 4, 5}}, 100}};
  unsigned seed = 0;
  for (const CacheSpec& spec : specs) {
    for (const Paging paging : {Paging::kReserved, Paging::kShared}) {
      for (const bool is_tight : {true, false}) {
        SCOPED_TRACE(++seed);
        Simulation simulation(layout_of(spec, paging, is_tight), seed);
        for (int step = 0; step < 200; ++step) simulation.act();
        EXPECT_GT(simulation.reused, 1000);
        simulation.expect_no_leak();
      }
    }
  }
}

TEST(CacheLayout, GemmaThreeTakesLittleMoreThanItsWindowsNeed) {
  constexpr std::int64_t kTokens = 32768;
  // The layers with full attention, those with a window, and its size, for 1B, 4B, 12B and 27B.
  for (const auto& [full, windowed, window] : std::vector<std::array<std::uint64_t, 3>>{
           {4, 22, 512}, {5, 29, 1024}, {8, 40, 1024}, {10, 52, 1024}}) {
    CacheLayout layout{{{{full * kPageSlots, windowed * kPageSlots, 0}}, static_cast<std::int32_t>(window)},
                       {.length = kTokens}};
    layout.pools = layout.largest_pools();
    EXPECT_LE(layout.bytes() * 5, (full * kTokens + windowed * window) * 6) << windowed;
  }
}

}  // namespace
}  // namespace keel::test
