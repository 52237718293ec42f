#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keel/device/device.h"
#include "keel/graph/graph.h"

// A plan is plain data. It names each device by its position in the list that it was made for.

namespace keel::plan {

/// The request, without contents, that lays a parameter out for this graph. It points into the graph.
StorageRequest storage_request(const Graph& graph, Value parameter);

/// The type of plain storage with room for this many bytes.
TensorType scratch_type(std::size_t bytes);

/// A sum of sizes. It stops growing far beyond any real memory, and so never wraps.
std::uint64_t add_bytes(std::uint64_t a, std::uint64_t b);

/// The memory that a plan takes on one device, in bytes.
struct Footprint {
  std::uint64_t weights = 0;
  std::uint64_t state = 0;
  std::uint64_t arena = 0;  ///< Inputs, outputs, values between programs, and workspace.

  std::uint64_t total() const { return weights + state + arena; }
  Footprint& operator+=(const Footprint& other);
};

/// A weight or a state on a device. A weight may be on several, and a state is on one.
struct Resident {
  std::size_t device = 0;
  Node node;
  std::vector<Use> uses;  ///< By all the programs on that device.
  std::size_t bytes = 0;  ///< In the device's layout.
  /// Set for experts that stream: how many of them the device keeps.
  std::optional<std::int64_t> kept_matrices;

  /// Without contents. It points into this object.
  StorageRequest request() const;
};

/// Part of a graph that one device runs at a stretch.
struct Part {
  Graph graph;
  std::vector<std::size_t> inputs;  ///< The arena buffer of each kInput parameter.
  std::vector<std::size_t> outputs;
};

/// A point where the caller works on the outputs so far, and may fill one more input.
struct Pause {
  Value before;  ///< This node and all later ones come after it.
  Value input;
};

/// One command on a device's queue.
struct Step {
  enum class Kind : std::uint8_t {
    kRun,      ///< Runs part number `index`.
    kInput,    ///< Writes the graph's kInput parameter number `index`.
    kOutput,   ///< Reads the graph's output number `index`.
    kSend,     ///< Reads a value into staging buffer `index`, after that buffer's last step.
    kReceive,  ///< Writes a value from staging buffer `index`, after that buffer's last step.
    kLend,  ///< Reads a piece of the weight of loan number `buffer` into staging buffer `index`, like kSend.
    kBorrow,  ///< Writes that piece into the loan's slot, like kReceive.
    kPause,   ///< No command: pause number `index`, once all steps so far have finished.
  };

  Kind kind = Kind::kRun;
  std::size_t device = 0;
  std::size_t index = 0;
  /// What is moved: only its live rows, in this buffer of the device's arena.
  TensorType type;
  Extent extent;
  std::size_t buffer = 0;
  /// The piece of a loan, in bytes.
  std::size_t offset = 0;
  std::size_t size = 0;
};

/// A value that one device computes and another uses: a kSend and its kReceive.
struct Transfer {
  Value value;
  std::size_t from = 0;
  std::size_t to = 0;
};

/// How one graph is run. A step waits only for earlier ones.
struct Schedule {
  std::vector<Part> parts;
  std::vector<Step> steps;
  std::vector<Transfer> transfers;
  std::size_t input_count = 0;
  std::size_t output_count = 0;
};

/// The sizes of what all of a device's programs share. Each buffer holds one value at a time and is an
/// allocation of its own, so none is larger than a tensor that the device has accepted.
struct Arena {
  std::vector<std::size_t> buffers;
  std::size_t workspace = 0;
  /// Set if the buffers are host memory that several devices share: the first of those devices. Each step of
  /// theirs then follows the one before, as on one queue.
  std::optional<std::size_t> group;
};

/// A computation that does not run on its stage's device.
struct Fallback {
  Value value;
  std::size_t preferred = 0;
  std::size_t device = 0;
};

/// A weight that another device than its own takes for one part of a run.
struct Loan {
  std::string weight;
  std::size_t lender = 0;
  std::size_t slot = 0;
};

/// Another way to run the last graph, for when it has many tokens. Accelerators then borrow the experts that
/// the CPU keeps, one layer at a time.
struct Borrowing {
  Extent tokens;
  std::int64_t least_tokens = 0;
  std::vector<Resident> slots;  ///< Each holds one borrowed weight after another.
  std::vector<Loan> loans;
};

struct Plan {
  std::vector<Schedule> schedules;  ///< For each graph, and then for `borrowing`.
  std::optional<Borrowing> borrowing;
  std::vector<Resident> residents;  ///< In the order of the graphs' parameters.
  std::vector<Fallback> fallbacks;
  std::vector<Arena> arenas;          ///< For each device.
  std::vector<Footprint> footprints;  ///< For each device.
  /// How many runs may be under way at once, each on another device.
  std::size_t depth = 1;
  std::vector<std::size_t> staging;  ///< The sizes of the host buffers that each of those runs has.

  std::uint64_t staging_bytes() const;
};

}  // namespace keel::plan
