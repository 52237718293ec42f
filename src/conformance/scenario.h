#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "conformance/random_data.h"
#include "keel/device/device.h"
#include "keel/graph/builder.h"

namespace keel::conformance {

/// A value that no op produces, so that a write to the padding of an output shows.
inline constexpr std::byte kUntouched{0x7B};

/// How a scenario's program is bound and run.
enum class Staging : std::uint8_t {
  kOnce,
  kReplayed,  ///< Also with smaller live sizes of the last extent, before and after.
  kInArena,   ///< Inputs and outputs are views of larger storage, at offsets that are barely aligned.
};

/// A graph with the data for a run.
struct Scenario {
  Graph graph;
  std::vector<Bytes> parameters;
  std::vector<std::int64_t> live;
  Staging staging = Staging::kOnce;
};

/// How an operand lies in its parameter.
enum class Form : std::uint8_t {
  kPlain,
  kSliced,    ///< In the middle of longer rows.
  kPermuted,  ///< With its last two axes exchanged, where the type and the extent allow it.
};

/// A GraphBuilder whose parameters come with seeded data. Rows beyond a live size are poisoned.
class ScenarioBuilder : public GraphBuilder {
 public:
  explicit ScenarioBuilder(std::string_view seed) : random_(seed) {}

  Random& random() { return random_; }

  /// An extent with room to spare, and the capacity that shapes must use for it.
  struct Tokens {
    Extent extent;
    std::int64_t capacity;
  };
  Tokens tokens(std::int64_t live);

  Value parameter(Op role, const TensorType& type, Bytes bytes, Extent extent = {});
  Value random_parameter(Op role, const TensorType& type, Form form = Form::kPlain, float magnitude = 1,
                         Extent extent = {});
  /// An F32 input of shape [capacity, inner...].
  Value activations(Tokens tokens, std::span<const std::int64_t> inner, Form form = Form::kPlain,
                    float magnitude = 1);
  /// An I32 input of one value per token, or of `width` if that is not 0.
  Value integers(Tokens tokens, std::span<const std::int32_t> values, std::int64_t width = 0);

  Result<Scenario> finish(std::span<const Value> outputs);

 private:
  Random random_;
  std::vector<Bytes> parameters_;
  std::vector<std::int64_t> live_;
};

/// A scenario whose results must match those of `reference`: each value within
/// tolerance * max(1, |expected|). The data are scaled so that results are near 1.
struct GraphCase {
  std::string name;
  double tolerance = 0;
  std::function<std::vector<Value>(ScenarioBuilder&)> build;
  Staging staging = Staging::kOnce;

  Result<Scenario> scenario() const;
};

/// An output, whole to its capacity, or a state after the run.
struct Outcome {
  std::string name;
  TensorType type;
  Bytes bytes;

  bool operator==(const Outcome&) const = default;
};

/// A scenario that is compiled on a device.
class LoadedScenario {
 public:
  /// The `given` tensors stand in for the first parameters. Fails with kUnsupported if the device declines
  /// an op.
  static Result<LoadedScenario> create(const Scenario& scenario, const Device& device,
                                       std::span<const Tensor> given = {});

  Event start(Queue& queue, std::span<const std::int64_t> live) const {
    return queue.run(program_, workspace_, live);
  }
  /// Runs on poisoned outputs and workspace.
  Result<std::vector<Outcome>> run(std::span<const std::int64_t> live) const;

 private:
  struct Watched {
    std::string name;
    Tensor tensor;
    bool is_output;
  };
  explicit LoadedScenario(Device device) : device_(std::move(device)) {}
  Result<Tensor> place(const TensorType& type, Staging staging);

  Device device_;
  Program program_;
  Tensor workspace_;
  std::vector<Watched> results_;
  std::vector<Tensor> margins_;
};

/// Loads and runs. The outcomes of replays follow one another.
Result<std::vector<Outcome>> run_scenario(const Scenario& scenario, const Device& device);

/// Of any type but I32.
std::vector<float> values_of(const Outcome& outcome);

/// The canonical bytes. Waits.
Result<Bytes> contents(const Device& device, const Tensor& tensor);

/// Fails, naming the first value that is too far off. NaN matches only NaN.
Status compare(std::span<const Outcome> actual, std::span<const Outcome> expected, double tolerance);

}  // namespace keel::conformance
