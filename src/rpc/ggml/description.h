#pragma once

#include <bit>
#include <map>
#include <optional>
#include <set>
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
  static constexpr std::size_t kMostSources = 5;

  std::uint32_t number = 0;  ///< Of the op, as the client sent it.
  std::string_view op;       ///< Its name in the worker's dialect.
  Layout result;
  std::array<std::optional<Source>, kMostSources> sources;
  std::array<std::uint32_t, 16> parameters{};
  std::string name;

  float real(std::size_t parameter) const { return std::bit_cast<float>(parameters.at(parameter)); }
};

/// The payload of GRAPH_COMPUTE.
class Description {
 public:
  static constexpr std::size_t kMostNodes = 65536;
  static constexpr std::size_t kMostPayloadBytes = 12 + kMostNodes * (8 + 2 * Record::kBytes);

  static Result<Description> parse(std::span<const std::byte> payload, const Dialect& dialect,
                                   const Memory& memory);

  std::uint32_t device() const { return device_; }
  const std::vector<Step>& steps() const { return steps_; }
  /// Equal for graphs that do the same, whatever their tensors' ids and names.
  const std::string& key() const { return key_; }

  bool uses_buffer(std::uint64_t handle) const { return buffers_.contains(handle); }
  /// Whether any step writes to the range.
  bool writes(Range range) const;
  /// Keys or values that attention reads from within the range, or null.
  const Layout* attended_in(Range range) const;

  /// Says which step failed, and which dialect the client may speak instead.
  Status blame(const Step& step, const Status& cause) const;

 private:
  void add(Step step);

  Dialect dialect_;
  std::uint32_t device_ = 0;
  std::vector<Step> steps_;
  std::string key_;
  std::set<std::uint64_t> buffers_;
  std::map<std::uint64_t, std::uint64_t> written_;  ///< The ends of disjoint ranges, by their beginnings.
  std::map<std::uint64_t, Layout> attended_;
};

}  // namespace keel::worker::ggml
