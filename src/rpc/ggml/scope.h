#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "keel/graph/builder.h"
#include "rpc/ggml/description.h"

namespace keel::worker::ggml {

/// Makes an input from the client's memory, before a run.
using Filler = std::function<Status(Memory&, std::byte* values)>;

/// What a translation may take for granted about the values in the client's memory, as a set of bits. Each
/// makes it faster, and is checked before every run.
using Assumptions = std::uint8_t;
inline constexpr Assumptions kMasksAreRanges = 1;    ///< Each token sees one run of slots, with no bias.
inline constexpr Assumptions kExpertsAreChosen = 2;  ///< No expert's id is -1.
/// An input fails with this if its assumption does not hold.
inline constexpr StatusCode kAssumptionFails = StatusCode::kCancelled;

/// Consecutive steps of a client's graph as one of Keel's, and how that is tied to the client's memory.
struct Translation {
  struct Input {
    TensorType type;
    Filler fill;
    bool is_constant = false;
    Assumptions assumes = 0;
  };
  struct Output {
    Layout layout;
    std::vector<Range> ranges;  ///< Of a dense one: what no later step overwrites.
  };

  Graph graph;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  /// Of weights and states, by name. A state without an address is scratch.
  std::map<std::string, std::uint64_t> addresses;
  std::size_t end = 0;     ///< The first step that is left.
  bool needs_cpu = false;  ///< Whether the served device is not precise enough.
};

/// The step must start a translation of its own, after all before it have reached the client's memory.
inline constexpr StatusCode kNeedsMemory = StatusCode::kCancelled;

/// Turns addresses into values: it knows, for each byte, which value the steps so far have left there.
class Scope {
 public:
  Scope(const Description& description, const Memory& memory) : description_(description), memory_(memory) {}

  GraphBuilder& builder() { return builder_; }

  enum class Purpose : std::uint8_t { kAny, kMatrix };
  /// The source's values in order, under this shape. A block type may come as F32.
  Result<Value> read(const Source& source, const Shape& shape, Purpose purpose = Purpose::kAny);
  Result<Value> floats(const Source& source, const Shape& shape);
  Result<Value> floats(const Source& source) { return floats(source, source.layout.shape()); }
  /// Whether `read` would give a weight.
  bool is_weight(const Source& source, Purpose purpose) const;
  /// For a contiguous value. The same arguments give the same value, which lets a device share work.
  Value reshaped(Value value, const Shape& shape);

  /// Where the host finds the source's values before the run: at the source, or at what was merely converted
  /// to it.
  Result<Layout> on_host(const Source& source) const;
  /// Equal keys give one input.
  Value input(const std::string& key, Translation::Input input);
  Value constant(float value, std::int64_t count = 1);

  /// A result whose value is made only if something needs it.
  struct PendingNorm {
    Value x;
    float epsilon;
  };
  struct Write {
    Layout layout;
    Value value;  ///< Contiguous, of the layout's type.
    std::optional<PendingNorm> norm;
    /// If set, the values with their two inner axes swapped, as [batches, row size, rows]. `value` is then
    /// made only if something needs it.
    Value transposed;
    std::optional<Layout> converted_from;
    bool is_state = false;
    bool is_in_memory = false;     ///< Of a state: no step has changed it yet.
    bool holds_positions = false;  ///< Whether it is the result of a sort, and so has no -1.
  };
  /// Fails with kNeedsMemory if the next step may not write this.
  Status check_writable(const Layout& layout) const;
  void write(const Write& write);
  /// The write that holds all of the range, or null.
  const Write* holder(Range range) const;
  /// Likewise, but a source in a cache that no step has used yet gets that cache's state.
  const Write* holder(const Source& source);
  /// The current version of the state that a step's cache becomes. Its next one is given to `write`.
  Result<Value> state(const Layout& cache);
  /// The current version of an F32 state that is not the client's, for the caller to replace. Steps share it.
  Value& scratch(const Shape& shape);

  Result<Translation> finish(std::size_t end) &&;

 private:
  struct Piece {
    std::uint64_t end;
    std::size_t write;
  };
  using Pieces = std::map<std::uint64_t, Piece>;

  Pieces::const_iterator first_piece(Range range) const;
  bool is_untouched(Range range) const;
  void cut_at(std::uint64_t address);
  Value value_of(std::size_t write);
  std::optional<Value> view_of(std::size_t write, const Layout& part);
  std::optional<Value> cached_view(Value whole, std::uint64_t address, const Layout& part);
  void declare_state(const Layout& cache, const TensorType& type);
  std::optional<Value> weight_view(const Source& source);
  std::string declare(std::uint64_t address);

  const Description& description_;
  const Memory& memory_;
  GraphBuilder builder_;
  std::vector<Write> writes_;
  Pieces pieces_;  ///< Disjoint, by their beginnings.
  std::map<std::uint64_t, std::pair<Layout, Value>> weights_;
  std::map<std::string, Value> known_inputs_;
  std::map<std::pair<std::int32_t, std::vector<std::int64_t>>, Value> reshapes_;
  std::map<std::tuple<std::int32_t, std::uint64_t, Layout>, std::optional<Value>> views_;
  std::map<std::string, Value> scratch_;
  std::vector<Translation::Input> inputs_;
  std::map<std::string, std::uint64_t> addresses_;
};

/// Part of an input's key.
std::string key_of(const Layout& layout);

}  // namespace keel::worker::ggml
