#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/model_file.h"
#include "keel/graph/graph.h"
#include "models/adapter_mix.h"

// A model's graph, and what it declares about itself to the cache manager and to placement.

namespace keel::models {

/// The extents of every model's graph, in the order of their ids.
enum class Dimension : std::uint8_t {
  kTokens,       ///< T: the tokens of a micro-batch.
  kOutputs,      ///< O: those whose outputs are wanted.
  kPages,        ///< The entries of kPageTable.
  kWindowPages,  ///< The entries of kWindowPageTable.
};
inline constexpr std::size_t kDimensions = 4;

inline constexpr std::int64_t kTokenHistory = 7;

/// The inputs that a graph may ask for. All but kHidden are I32. Those before it are in the plan of a
/// micro-batch.
enum class Input : std::uint8_t {
  kTokens,      ///< [T]
  kPositions,   ///< [T]
  kOutputRows,  ///< [O]: the tokens whose outputs are wanted.
  kSlots,       ///< [T]: where each token's key and value go in a cache of the kind kFull.
  kRanges,      ///< [T, 2]: the virtual slots that each token sees there.
  kPageTable,   ///< The page behind each run of kPageSlots virtual slots.
  // The same three for the kind kWindow.
  kWindowSlots,
  kWindowRanges,
  kWindowPageTable,
  kStateSlots,      ///< [T, 2]: the slot of the recurrent state that each token reads, and the one that it
                    ///< writes.
  kPreviousTokens,  ///< [T, kTokenHistory]: those before each token, the nearest first; -1 where there are
                    ///< none.
  kAdapters,        ///< [T, 16]: the AdapterMix of each token.
  kHidden,          ///< F32 [T, hidden size]: for an MTP head, the model's hidden state before each token.
  // Only for packed texts.
  kTokenTypes,  ///< [T]: 1 for a token of the second text of a pair, if the model tells them apart.
  kSlotTokens,  ///< [slots], with no extent: the token whose key and value are in each slot.
};

struct InputInfo {
  std::string_view name;
  Dimension dimension;
  std::int64_t width = 1;
};
/// Indexed by Input, up to kHidden.
inline constexpr InputInfo kInputs[] = {{"tokens", Dimension::kTokens},
                                        {"positions", Dimension::kTokens},
                                        {"output_rows", Dimension::kOutputs},
                                        {"slots", Dimension::kTokens},
                                        {"ranges", Dimension::kTokens, 2},
                                        {"page_table", Dimension::kPages},
                                        {"window_slots", Dimension::kTokens},
                                        {"window_ranges", Dimension::kTokens, 2},
                                        {"window_page_table", Dimension::kWindowPages},
                                        {"state_slots", Dimension::kTokens, 2},
                                        {"previous_tokens", Dimension::kTokens, kTokenHistory},
                                        {"adapters", Dimension::kTokens, 2 * AdapterMix::kMostAdapters}};

enum class Output : std::uint8_t {
  kLogits,  ///< F32 [O, vocabulary]
  kHidden,  ///< F32 [T or O, hidden size]: the hidden states after the last norm, if the capacity asks for
            ///< them.
};

enum class CacheKind : std::uint8_t {
  kFull,       ///< Keys or values of every token, in pages.
  kWindow,     ///< Keys or values of the tokens in the sliding window, in pages.
  kRecurrent,  ///< A state that sums up a whole sequence, in slots.
};
inline constexpr std::array kCacheKinds = {CacheKind::kFull, CacheKind::kWindow, CacheKind::kRecurrent};

/// One value for each enumerator of a small enum.
template <class Key, std::size_t Count, class T>
struct EnumArray {
  std::array<T, Count> values{};

  T& operator[](Key key) { return values[static_cast<std::size_t>(key)]; }
  const T& operator[](Key key) const { return values[static_cast<std::size_t>(key)]; }
  bool operator==(const EnumArray&) const = default;
};
template <class T>
using ByCacheKind = EnumArray<CacheKind, kCacheKinds.size(), T>;
using DimensionSizes = EnumArray<Dimension, kDimensions, std::int64_t>;

/// The plan of a micro-batch, to read.
struct BatchView {
  DimensionSizes live;
  EnumArray<Input, std::size(kInputs), const std::int32_t*> inputs;
};

/// An input that the host computes from the plan of each micro-batch.
struct ComputedInput {
  Dimension dimension;
  std::size_t row_bytes;
  /// Writes the live rows. Every rank of a job calls it for itself.
  std::function<Status(const BatchView& batch, std::byte* rows)> fill;
};
using InputSource = std::variant<Input, ComputedInput>;

/// Is given each row that is multiplied by one of a weight's `matrices`.
using InputObserver = std::function<void(const std::string& weight, std::int64_t matrices,
                                         std::int64_t matrix, std::span<const float> row)>;

/// A product whose input is among the graph's outputs.
struct ObservedProduct {
  std::string weight;
  std::int64_t matrices = 1;
  std::size_t input = 0;               ///< The number of that output.
  std::optional<std::size_t> experts;  ///< Likewise for the choice of experts.
};

struct CacheInfo {
  CacheKind kind = CacheKind::kFull;
  /// If it is above 1, a row sums up so many slots, and counts only once they have all been written.
  std::int64_t slots_per_row = 1;
};

/// The slots in one unit of a pool: a page, or one state.
constexpr std::int64_t slots_per_unit(CacheKind kind) {
  return kind == CacheKind::kRecurrent ? 1 : kPageSlots;
}

/// The sizes and cache types that a graph is built for.
struct Capacity {
  DimensionSizes pass = {{1, 1, 1, 1}};           ///< Of one micro-batch.
  std::int64_t length = 1;                        ///< Of one sequence.
  ByCacheKind<std::int64_t> pools = {{1, 1, 1}};  ///< The pages or the states of each kind.
  DType key_type = DType::kF16;
  DType value_type = DType::kF16;
  std::optional<Dimension> hidden_rows;  ///< kTokens or kOutputs, if the graph is to have Output::kHidden.
  /// Whether each pass holds whole texts, for embedding them. The graph then has no cache, and as many slots
  /// as tokens. Its one output is Output::kHidden.
  bool packs_texts = false;
};

/// Graphs for the same length and pools have the same nodes, weights and state, whatever their micro-batch.
struct ForwardPass {
  Graph graph;
  std::vector<InputSource> inputs;  ///< In the order of the graph's inputs.
  std::vector<Output> outputs;      ///< Likewise.
  /// Each state of the graph, by its name. Its first axis counts the rows.
  std::map<std::string, CacheInfo, std::less<>> caches;
  std::int64_t window = 0;  ///< Of the caches of the kind kWindow.
  /// The first node of each layer, and then of the output. The embedding is in layer 0.
  std::vector<Value> layer_starts;
  /// The weights that the file does not hold as they are, by name.
  std::map<std::string, formats::TensorInfo, std::less<>> derived_weights;
  std::uint64_t table_bytes = 0;  ///< Of the tables that stay in the file, and are read by row.
  /// If there is an observer, the graph has further outputs after `outputs`, with a row for each token.
  InputObserver observer;
  std::vector<ObservedProduct> observed;
};

}  // namespace keel::models
