#pragma once

#include <bit>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rpc/ggml/dialect.h"
#include "rpc/ggml/memory.h"

namespace keel::worker::ggml {

struct Source {
  Layout layout;
  /// The whole tensor that it is, or is a view of, if that is dense, and neither computed nor marked as an
  /// input.
  std::optional<Layout> leaf;
};

/// A node that has work to do. Its tensors are valid, not empty, and within their buffers.
struct Step {
  static constexpr std::size_t kMostSources = 7;

  std::uint32_t number = 0;  ///< Of the op, as the client sent it.
  std::string_view op;       ///< Its name in the worker's dialect.
  Layout result;
  std::array<std::optional<Source>, kMostSources> sources;
  std::array<std::uint32_t, 16> parameters{};
  /// Set if the step writes rows of a *cache*: a dense tensor that outlasts the graph, and that becomes a
  /// state.
  std::optional<Layout> cache;
  std::string name;

  float real(std::size_t parameter) const { return std::bit_cast<float>(parameters.at(parameter)); }
};

/// The payload of GRAPH_COMPUTE.
class Description {
 public:
  static constexpr std::size_t kMostNodes = 65536;
  static constexpr std::size_t kMostPayloadBytes = 20 + kMostNodes * (8 + 2 * Record::kBytes);

  using Payload = std::shared_ptr<const std::vector<std::byte>>;

  static Result<Description> parse(const Payload& payload, const Dialect& dialect, const Memory& memory);

  const Payload& payload() const { return payload_; }
  const Dialect& dialect() const { return dialect_; }
  std::uint32_t device() const { return device_; }
  /// The client's name for the graph, or 0.
  std::uint64_t id() const { return id_; }
  const std::vector<Step>& steps() const { return steps_; }
  /// Equal for graphs that do the same, whatever their tensors' ids and names.
  const std::string& key() const { return key_; }

  /// About how much memory it takes.
  std::uint64_t bytes() const { return payload_->size() + key_.size() + steps_.size() * sizeof(Step); }

  /// Whether any step writes to the range.
  bool writes(Range range) const;
  /// If steps write to this cache, the type of a state in which each of them writes whole entries.
  std::optional<TensorType> cache_type(const Layout& cache) const;

  /// Says which step failed, and which dialect the client may speak instead.
  Status blame(const Step& step, const Status& cause) const;

 private:
  void add(Step step);

  Payload payload_;
  Dialect dialect_;
  std::uint32_t device_ = 0;
  std::uint64_t id_ = 0;
  std::vector<Step> steps_;
  std::string key_;
  std::map<std::uint64_t, std::uint64_t> written_;  ///< The ends of disjoint ranges, by their beginnings.
  std::map<std::uint64_t, Layout>
      attended_;  ///< The keys and values that attention reads, by their addresses.
  std::map<Layout, std::uint64_t> entry_bytes_;  ///< For each cache.
};

}  // namespace keel::worker::ggml
